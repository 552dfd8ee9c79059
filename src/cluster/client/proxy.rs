//! Chooses the proxy for a server from the environment, by the rules that kubectl has from Go.

use std::net::IpAddr;

use http::{Uri, uri::Authority};
use hyper_util::client::proxy::matcher::Matcher;

use super::error::UnusableKubeconfig;

/// The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` give for `server`, if any.
pub fn from_environment(server: &Uri) -> Result<Option<Uri>, UnusableKubeconfig> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(
    server: &Uri,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, UnusableKubeconfig> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|name| environment(name)).find(|value| !value.is_empty())
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(proxy) = variable(name) else { return Ok(None) };
    let port = server.port_u16().unwrap_or(default_port);
    if is_loopback(server) || is_exempt(server, port, &variable("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The value is not quoted, because it may hold a password.
    url.parse()
        .map(Some)
        .map_err(|_| UnusableKubeconfig::Invalid(format!("{name} is not a URL such as http://proxy:3128")))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The matcher compares domains, addresses and networks as curl does. Go's other forms are put into those.
fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let server_host = server.host().unwrap_or_default();
    let mut hosts = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let entry = if entry.starts_with("*.") { &entry[1..] } else { entry };
        let host = match entry.parse::<Authority>() {
            Ok(with_port) if with_port.port_u16() == Some(port) => {
                with_port.host().trim_matches(['[', ']']).to_owned()
            }
            // An entry with another port matches no host.
            _ => entry.to_owned(),
        };
        // With a leading dot, a domain stands for its subdomains alone.
        if !host.strip_prefix('.').is_some_and(|domain| domain.eq_ignore_ascii_case(server_host)) {
            hosts.push(host);
        }
    }
    Matcher::builder().all("http://proxy").no(hosts.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| Some(variables.iter().find(|(own, _)| *own == name)?.1.to_owned());
        choose(&server.parse().unwrap(), environment).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn the_variable_goes_by_the_scheme_and_needs_none_itself() {
        let cases: [(&str, &[(&str, &str)], _); 6] = [
            ("https://a.test", &[("HTTPS_PROXY", "p:3128")], Some("http://p:3128/")),
            (
                "https://a.test",
                &[("HTTPS_PROXY", "socks5://u:w@p"), ("https_proxy", "q")],
                Some("socks5://u:w@p/"),
            ),
            ("https://a.test", &[("HTTPS_PROXY", ""), ("https_proxy", "q")], Some("http://q/")),
            ("https://a.test", &[("HTTP_PROXY", "p"), ("ALL_PROXY", "p")], None),
            ("http://a.test", &[("HTTP_PROXY", "p"), ("HTTPS_PROXY", "q")], Some("http://p/")),
            ("https://a.test", &[("HTTPS_PROXY", "p"), ("no_proxy", "a.test")], None),
        ];
        for (server, variables, expected) in cases {
            assert_eq!(proxy(server, variables).as_deref(), expected, "{variables:?}");
        }
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (host, no_proxy, is_direct) in [
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]:6443", "", true),
            ("api.lab.test", "", false),
            ("api.lab.test", " other.test , LAB.test,", true),
            ("api.mylab.test", "lab.test", false),
            ("lab.test", "lab.test", true),
            ("lab.test", ".lab.test,*.lab.test", false),
            ("api.lab.test", ".lab.test", true),
            ("api.lab.test", "*.lab.test", true),
            ("api.lab.test", "lab.test:443", true),
            ("api.lab.test:6443", "lab.test:443", false),
            ("192.0.2.1", "*", true),
            ("192.0.2.1", "192.0.2.0/24", true),
            ("192.0.2.1", "198.51.100.0/24,<nonsense>", false),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
        ] {
            let found = proxy(&format!("https://{host}"), &[("HTTPS_PROXY", "p"), ("NO_PROXY", no_proxy)]);
            assert_eq!(found.is_none(), is_direct, "{host} under {no_proxy}");
        }
    }
}
