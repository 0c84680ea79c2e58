//! Which proxy a request goes through. The engines follow Go's rules, which differ from curl's and reqwest's.

use crate::store::settings::Settings;
use ipnet::IpNet;
use std::net::IpAddr;
use url::{Host, Url};

pub struct Proxies {
    for_http: Option<String>,
    for_https: Option<String>,
    exceptions: String,
}

impl Proxies {
    /// Only the `s3` backend has these settings. `ALL_PROXY` means nothing to the engines.
    pub fn of(settings: &Settings) -> Self {
        Self {
            for_http: settings.text("http_proxy", &["HTTP_PROXY", "http_proxy"]),
            for_https: settings.text("https_proxy", &["HTTPS_PROXY", "https_proxy"]),
            exceptions: settings.text("no_proxy", &["NO_PROXY", "no_proxy"]).unwrap_or_default(),
        }
    }

    pub fn choose(&self, url: &Url) -> Option<String> {
        let proxy = if url.scheme() == "https" { self.for_https.as_ref() } else { self.for_http.as_ref() }?;
        let (host, port) = (url.host()?, url.port_or_known_default()?);
        let is_excepted = |entry: &str| covers(&entry.trim().to_lowercase(), &host, port);
        if is_this_machine(&host) || self.exceptions.split(',').any(is_excepted) {
            return None;
        }
        Some(if proxy.contains("://") { proxy.clone() } else { format!("http://{proxy}") })
    }
}

/// A link-local address is a metadata service. Through a proxy it would give the proxy's own identity.
fn is_this_machine(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_link_local(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// Whether one entry of `NO_PROXY` covers the host.
fn covers(entry: &str, host: &Host<&str>, port: u16) -> bool {
    let address = match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(IpAddr::from(address)),
        Host::Ipv6(address) => Some(IpAddr::from(address)),
    };
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, only_port)) if only_port.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    let Host::Domain(host) = host else { return name.trim_matches(['[', ']']).parse().ok() == address };
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !name.is_empty() && (*host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn chosen(config: serde_json::Value, variables: &[(&str, &str)], url: &str) -> Option<String> {
        Proxies::of(&Settings::for_test("s3", config, variables)).choose(&url.parse().unwrap())
    }

    #[test]
    fn exceptions_follow_gos_rules() {
        for (exceptions, url, is_proxied) in [
            ("", "https://s3.example", true),
            ("", "https://localhost:9000", false),
            ("", "https://127.0.0.2", false),
            ("*", "https://s3.example", false),
            ("other, Example", "https://s3.example", false),
            ("example", "https://example", false),
            ("ample", "https://example", true),
            (".example", "https://example", true),
            ("*.example", "https://s3.example", false),
            ("s3.example:9000", "https://s3.example:9000", false),
            ("s3.example:9000", "https://s3.example", true),
            ("192.0.2.0/24", "https://192.0.2.7", false),
            ("192.0.2.7:443", "https://192.0.2.7", false),
            ("192.0.2.8", "https://192.0.2.7", true),
            ("[2001:db8::1]:443", "https://[2001:db8::1]", false),
        ] {
            let proxy = chosen(json!({}), &[("HTTPS_PROXY", "proxy:3128"), ("no_proxy", exceptions)], url);
            assert_eq!(proxy.as_deref(), is_proxied.then_some("http://proxy:3128"), "{exceptions} {url}");
        }
    }

    #[test]
    fn the_backends_settings_come_first_and_all_proxy_is_ignored() {
        let variables = [("HTTPS_PROXY", "http://variable"), ("ALL_PROXY", "http://all")];
        let config = json!({"https_proxy": "http://setting"});
        assert_eq!(chosen(config.clone(), &variables, "https://a").as_deref(), Some("http://setting"));
        assert_eq!(chosen(config, &variables, "http://a"), None);
    }
}
