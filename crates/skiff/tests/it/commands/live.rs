//! Commands against one running cluster.

use serde_json::{Value, json};
use skiff_testkit::{Cluster, Host, Provider, checks, run_checks};

use super::node_tools::*;
use super::usage::completions;

const THEIRS: &str = "apiVersion: v1
kind: Config
clusters: [{name: theirs, cluster: {server: 'https://127.0.0.1:1'}}]
contexts: [{name: theirs, context: {cluster: theirs}}]
current-context: theirs
";

#[test]
fn on_a_running_cluster() {
    let host = Host::new();
    let real = host.write("dotfiles/kubeconfig", THEIRS);
    host.sh("mkdir -p .kube && ln -s ../dotfiles/kubeconfig .kube/config").ok();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    run_checks(
        &cluster,
        checks![
            create_reports_in_plain_lines,
            the_only_cluster_is_the_default,
            kubectl_runs_on_the_host,
            kubeconfigs_are_exported,
            exec_passes_streams_and_exit_code,
            exec_passes_the_terminal,
            names_are_completed,
            ports_are_listed_and_removed_by_number,
            only_a_terminal_gets_colour,
            crictl_lists_and_inspects,
            crictl_shows_logs_and_stops_containers,
            crictl_removes_and_pulls_images,
            systemctl_controls_services,
            journalctl_prints_logs,
            a_new_ca_is_trusted,
            editing_the_api_servers_manifest_restarts_it,
        ],
    );
    host.skiff(&["delete", "clusters", "test"]).ok();
    assert!(host.kubeconfig().is_symlink());
    let left = skiff_spec::yaml::parse(&fs_err::read_to_string(real).unwrap()).unwrap();
    assert_eq!(left["contexts"], json!([{"name": "theirs", "context": {"cluster": "theirs"}}]));
}

fn create_reports_in_plain_lines(cluster: &Cluster) {
    let created = cluster.created.as_ref().unwrap();
    assert_eq!(created.stdout, "");
    assert!(!created.stderr.contains(['\x1b', '\r']), "{created}");
    assert_eq!(created.stderr.matches(" • ").count(), created.stderr.matches(" ✓ ").count(), "{created}");
    created.says("skiff-test");
}

fn the_only_cluster_is_the_default(cluster: &Cluster) {
    let host = cluster.host;
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "test\n");
    assert_eq!(host.skiff(&["get", "nodes"]).ok(), "test-control-plane\n");
    assert_eq!(host.skiff(&["get", "nodes", "-A", "--format", "json"]).json()[0]["role"], "control-plane");
    host.skiff(&["get", "nodes"]).env("SKIFF_CLUSTER_NAME", "other").fails().says("other");
    // `delete` never guesses.
    host.skiff(&["delete", "cluster"]).ok();
    assert_eq!(host.skiff(&["get", "clusters", "--format", "json"]).json()[0]["state"], "running");
    assert_eq!(host.kind(&["get", "clusters"]).ok(), "");
}

fn kubectl_runs_on_the_host(cluster: &Cluster) {
    let host = cluster.host;
    host.write("local.txt", "from the host");
    host.skiff(&[
        "-n",
        "test",
        "kubectl",
        "-n",
        "kube-public",
        "create",
        "cm",
        "local",
        "--from-file=local.txt",
    ])
    .ok();
    let read =
        host.skiff(&["kubectl", "--name", "test", "-v", "0", "get", "cm/local", "-nkube-public", "-ojson"]);
    assert_eq!(read.env("KUBECONFIG", "/nonexistent").json()["data"]["local.txt"], "from the host");
    let versions = cluster.kubectl(&["version", "-o", "json"]).json();
    assert_eq!(versions["clientVersion"]["gitVersion"], versions["serverVersion"]["gitVersion"]);
    assert_eq!(cluster.kubectl(&["get", "pod/absent"]).fails().says("NotFound").code, Some(1));
    assert_eq!(cluster.skiff(&["helm", "list", "-o", "json"]).json(), json!([]));
}

fn kubeconfigs_are_exported(cluster: &Cluster) {
    let server = |config: &Value| config["clusters"][0]["cluster"]["server"].as_str().unwrap().to_owned();
    let printed = |args| skiff_spec::yaml::parse(&cluster.skiff(args).ok()).unwrap();
    assert!(server(&printed(&["get", "kubeconfig"])).starts_with("https://127.0.0.1:"));
    assert_eq!(server(&printed(&["get", "kubeconfig", "--internal"])), "https://test-control-plane:6443");

    let existing = cluster.host.write("second", THEIRS);
    cluster.skiff(&["export", "kubeconfig"]).env("KUBECONFIG", "first:second:third").ok();
    assert!(!cluster.host.path("first").exists() && !cluster.host.path("third").exists());
    let nodes = cluster.kubectl(&["--kubeconfig", existing.to_str().unwrap(), "get", "nodes", "-o", "name"]);
    assert_eq!(nodes.ok(), "node/test-control-plane\n");
}

fn exec_passes_streams_and_exit_code(cluster: &Cluster) {
    let script = r#"cat; echo "$1" >&2; [ -t 0 ] || exit 42"#;
    let command =
        cluster.host.skiff(&["exec", "test-control-plane", "--", "sh", "-c", script, "sh", "a  $b"]);
    let ran = command.stdin("in\r\n").run();
    assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (Some(42), "in\r\n", "a  $b\n"));
    assert_eq!(cluster.skiff(&["exec", "control-plane"]).stdin("hostname").ok(), "test-control-plane\n");
    cluster.skiff(&["exec", "worker", "--", "true"]).fails().says("test-control-plane");
}

fn exec_passes_the_terminal(cluster: &Cluster) {
    let inner = "skiff exec control-plane -- sh -c '[ -t 0 ] && [ -t 1 ] && exit 7'";
    let ran = cluster.host.command("script").args(["-qec", inner, "/dev/null"]).run();
    assert_eq!(ran.code, Some(7), "{ran}");
}

fn names_are_completed(cluster: &Cluster) {
    assert_eq!(completions(cluster.host, &["skiff", "stop", "-n", "t"]), ["test"]);
    assert_eq!(completions(cluster.host, &["skiff", "exec", "t"]), ["test-control-plane"]);
}

fn ports_are_listed_and_removed_by_number(cluster: &Cluster) {
    assert_eq!(cluster.skiff(&["port", "add", "18080:30080"]).ok(), "127.0.0.1:18080:30080/tcp\n");
    let listed = cluster.skiff(&["port", "list", "--format", "json"]).json();
    assert_eq!((&listed[1]["hostPort"], &listed[1]["node"]), (&json!(18080), &json!("test-control-plane")));
    cluster.skiff(&["port", "remove", "18080/udp"]).fails().says("not published");
    cluster.skiff(&["port", "remove", "18080"]).ok();
    assert!(!cluster.skiff(&["port", "list"]).ok().contains("18080"));
}

fn only_a_terminal_gets_colour(cluster: &Cluster) {
    let on_terminal =
        |line| cluster.host.command("script").args(["-qec", line, "/dev/null"]).env("TERM", "xterm");
    let fancy = on_terminal("skiff pause").env_remove("NO_COLOR").ok();
    let plain = on_terminal("skiff unpause -v 1").env("NO_COLOR", "1").ok();
    assert!(fancy.contains('\x1b') && fancy.contains('✓') && !fancy.contains('•'), "{fancy:?}");
    assert!(!plain.contains('\x1b') && plain.contains('•') && plain.contains("s)"), "{plain:?}");
}
