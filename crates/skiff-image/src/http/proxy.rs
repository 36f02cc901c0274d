//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

use crate::variable;

/// The proxy that the environment names for `url`. Loopback never has one.
pub fn proxy_for(url: &str) -> Result<Option<Proxy>> {
    let uri: Uri = url.parse().context("the address is not a valid URL")?;
    let (names, default_port) = match uri.scheme_str() {
        Some("https") => (["HTTPS_PROXY", "https_proxy"], 443),
        _ => (["HTTP_PROXY", "http_proxy"], 80),
    };
    let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port));
    let exceptions = variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    if is_loopback(host) || exceptions.split(',').any(|rule| exempts(rule.trim(), host, port)) {
        return Ok(None);
    }
    let proxy = variable(&names).map(|address| Proxy::new(&address)).transpose();
    proxy.with_context(|| format!("{} is not a proxy address like http://proxy.example:3128", names[0]))
}

fn address_of(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address_of(host).is_some_and(|address| address.is_loopback())
}

pub fn is_on_loopback(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback))
}

/// Whether one entry of `NO_PROXY` covers `host`.
fn exempts(rule: &str, host: &str, port: u16) -> bool {
    if let Ok(range) = rule.parse::<IpNet>() {
        return address_of(host).is_some_and(|address| range.contains(&address));
    }
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let domain = rule.strip_suffix(&format!(":{port}")).unwrap_or(rule);
    let domain = domain.trim_start_matches(['*', '.']).to_ascii_lowercase();
    rule == "*" || (!domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_ranges_and_ports() {
        for rule in ["*", "example.com", ".example.com", "*.example.com", "Hub.Example.com:443"] {
            assert!(exempts(rule, "hub.example.com", 443), "{rule}");
        }
        for rule in ["", "ample.com", "hub.example.com:5000", "10.0.0.0/8"] {
            assert!(!exempts(rule, "hub.example.com", 443), "{rule}");
        }
        assert!(exempts("10.0.0.0/8", "10.1.2.3", 80));
        assert!(exempts("fd00::/8", "[fd00::1]", 80));
    }
}
