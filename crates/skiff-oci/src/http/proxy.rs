//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use url::Url;

use crate::variable;

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// How a client reaches servers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Route {
    /// As `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    #[default]
    Environment,
    Direct,
    /// Through the proxy at this address, but for the hosts in `NO_PROXY`.
    Proxy(String),
}

pub struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    exceptions: String,
}

impl Proxies {
    pub fn new(route: &Route) -> Result<Self> {
        let proxy = |names: [&str; 2]| match route {
            Route::Direct => Ok(None),
            Route::Proxy(address) => parse("the configured proxy", address).map(Some),
            Route::Environment => {
                let mut names = names.into_iter().chain(["ALL_PROXY", "all_proxy"]);
                names.find_map(|name| Some(parse(name, &variable(&[name])?))).transpose()
            }
        };
        Ok(Self {
            http: proxy(["HTTP_PROXY", "http_proxy"])?,
            https: proxy(["HTTPS_PROXY", "https_proxy"])?,
            exceptions: variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default(),
        })
    }

    /// Loopback never has a proxy.
    pub fn for_url(&self, url: &Url) -> Option<Url> {
        let (host, port) = (url.host_str()?, url.port_or_known_default()?);
        if is_loopback(host) || self.exceptions.split(',').any(|rule| exempts(rule.trim(), host, port)) {
            return None;
        }
        if url.scheme() == "https" { self.https.clone() } else { self.http.clone() }
    }
}

/// As in curl and Go, an address without a scheme is that of an HTTP proxy.
fn parse(source: &str, address: &str) -> Result<Url> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{address}")).ok();
    url.filter(|url| url.has_host() && SCHEMES.contains(&url.scheme())).with_context(|| {
        format!(
            "{source} is not a proxy address like http://proxy.example:3128 or socks5h://proxy.example:1080"
        )
    })
}

fn address_of(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address_of(host).is_some_and(|address| address.is_loopback())
}

pub fn is_on_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_loopback))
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
    fn a_proxy_needs_no_scheme_but_a_known_one() {
        assert_eq!(parse("X", "proxy:3128").unwrap().as_str(), "http://proxy:3128/");
        assert_eq!(parse("X", "socks5h://proxy").unwrap().scheme(), "socks5h");
        let error = parse("HTTPS_PROXY", "ftp://me:secret@proxy").unwrap_err().to_string();
        assert!(error.starts_with("HTTPS_PROXY is not") && !error.contains("secret"), "{error}");
    }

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
