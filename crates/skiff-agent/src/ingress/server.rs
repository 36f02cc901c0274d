//! Answers Traefik on the pod's loopback: Ingresses and their classes from the view, and all else by a redirect to
//! the API server.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::view::{Collection, History, View};
use super::{API_VERSION, CLASSES, INGRESSES};
use crate::http::{parameter, read_request, refusal};

const PORT: u16 = 8081;
/// How long a request waits for the first view, and a watch for a change.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn start(history: Arc<History>, api_server: String) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))
        .with_context(|| format!("cannot listen on port {PORT}"))?;
    thread::spawn(move || {
        // Traefik asks again after a failure.
        skiff_net::relay::accept_each(&listener, move |client| drop(answer(&client, &history, &api_server)));
    });
    Ok(())
}

fn answer(mut client: &TcpStream, history: &History, api_server: &str) -> Result<()> {
    client.set_nodelay(true)?;
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let (_, target) = read_request(&mut BufReader::new(client))?;
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let latest = || history.after(0, PATIENCE).context("the API server has not answered yet");
    let (kind, pick): (_, fn(&View) -> &Collection) = match path {
        INGRESSES => ("IngressList", |view| &view.ingresses),
        CLASSES => ("IngressClassList", |view| &view.classes),
        "/configuration" => return send(client, (200, latest()?.1.configuration.clone())),
        // As when Traefik is told to watch only some namespaces, which would go round the filter.
        _ if path.starts_with("/apis/networking.k8s.io/") => {
            return send(
                client,
                refusal(403, "Forbidden", "Ingresses can only be listed for all namespaces"),
            );
        }
        _ => {
            let head = format!("Location: {api_server}{target}\r\nContent-Length: 0\r\nConnection: close");
            return Ok(client.write_all(format!("HTTP/1.1 307 \r\n{head}\r\n\r\n").as_bytes())?);
        }
    };
    if parameter(query, "watch") != "true" {
        let (number, view) = latest()?;
        let items: Value = pick(&view).values().map(|object| at_version(object, number)).collect();
        let metadata = json!({"resourceVersion": number.to_string()});
        return send(
            client,
            (200, json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "items": items})),
        );
    }
    // After either refusal, client-go lists and then watches from there.
    if parameter(query, "sendInitialEvents") == "true" {
        return send(client, refusal(422, "Invalid", "sendInitialEvents is not supported"));
    }
    let known = parameter(query, "resourceVersion").parse().ok().and_then(|number| history.get(number));
    let Some((mut number, mut view)) = known else {
        return send(client, refusal(410, "Expired", "too old resource version"));
    };
    client.write_all(head(200).as_bytes())?;
    while let Some((next_number, next)) = history.after(number, PATIENCE) {
        client.write_all(events(pick(&view), pick(&next), next_number).as_bytes())?;
        (number, view) = (next_number, next);
    }
    let kind = kind.trim_end_matches("List");
    let bookmark = at_version(&json!({"apiVersion": API_VERSION, "kind": kind}), number);
    Ok(writeln!(client, "{}", json!({"type": "BOOKMARK", "object": bookmark}))?)
}

/// Additions come last, so that an Ingress is refused before the one that is the reason appears.
fn events(old: &Collection, new: &Collection, number: u64) -> String {
    let deleted = old.iter().filter(|(key, _)| !new.contains_key(key)).map(|(_, object)| ("DELETED", object));
    let modified = new.iter().filter(|(key, object)| old.get(key).is_some_and(|before| before != *object));
    let added = new.iter().filter(|(key, _)| !old.contains_key(key)).map(|(_, object)| ("ADDED", object));
    let all = deleted.chain(modified.map(|(_, object)| ("MODIFIED", object))).chain(added);
    all.map(|(kind, object)| json!({"type": kind, "object": at_version(object, number)}).to_string() + "\n")
        .collect()
}

fn at_version(object: &Value, number: u64) -> Value {
    let mut object = object.clone();
    object["metadata"]["resourceVersion"] = number.to_string().into();
    object
}

/// The body ends with the connection.
fn head(status: u16) -> String {
    format!("HTTP/1.1 {status} \r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")
}

fn send(mut client: &TcpStream, (status, body): (u16, Value)) -> Result<()> {
    Ok(client.write_all(format!("{}{body}", head(status)).as_bytes())?)
}
