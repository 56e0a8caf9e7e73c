//! Chooses the proxy through which to reach an API server, by kubectl's rules.
//!
//! kube makes the connection. Its own choice differs from kubectl's: it refuses a `NO_PROXY` with a stray comma, does
//! not match subdomains, and sends loopback through the proxy.

use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use itertools::Itertools;

/// `configured` is the cluster's `proxy-url`, which no variable overrides. `variable` reads the environment.
pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Uri>> {
    if let Some(url) = configured {
        return parse(url, "proxy-url").map(Some);
    }

    let in_either_case = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|spelling| variable(spelling)).find(|value| !value.is_empty())
    };
    let name = if is_https(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(url) = in_either_case(name) else { return Ok(None) };

    if is_loopback(server) || is_exempt(server, &in_either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    parse(&url, name).map(Some)
}

/// The error leaves out the URL, which can hold a password.
fn parse(url: &str, origin: &str) -> anyhow::Result<Uri> {
    let with_scheme = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let url: Uri = with_scheme.parse().with_context(|| format!("{origin} is not a URL"))?;

    let is_supported = matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    anyhow::ensure!(is_supported, "{origin} must begin with http://, https:// or socks5://");
    Ok(url)
}

fn is_https(server: &Uri) -> bool {
    server.scheme_str() == Some("https")
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether `no_proxy`, a list of domains, addresses and CIDR ranges, has the server.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let entries = no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect_vec();
    if entries.contains(&"*") {
        return true;
    }

    // The matcher knows neither ports nor `*.`. An entry that is left with another port matches nothing.
    let port = format!(":{}", server.port_u16().unwrap_or(if is_https(server) { 443 } else { 80 }));
    let hosts =
        entries.iter().map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*')).join(",");

    // Any proxy will do, since only whether the matcher would use it matters.
    Matcher::builder().all("http://proxy.invalid").no(hosts).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, configured: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |wanted: &str| {
            let (_name, value) = variables.iter().find(|(name, _value)| *name == wanted)?;
            Some(value.to_string())
        };
        choose(&server.parse().unwrap(), configured, variable).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn the_variable_follows_the_servers_scheme_and_the_kubeconfig_overrides_it() {
        let variables = [("https_proxy", "secure.example:3128"), ("HTTP_PROXY", "socks5://plain.example:1080")];
        assert_eq!(chosen("https://api.example", None, &variables).unwrap(), "http://secure.example:3128/");
        assert_eq!(chosen("http://api.example", None, &variables).unwrap(), "socks5://plain.example:1080/");
        assert_eq!(chosen("https://127.0.0.1:6443", None, &variables), None);

        let configured = chosen("https://localhost", Some("http://own.example"), &[("NO_PROXY", "*")]);
        assert_eq!(configured.unwrap(), "http://own.example/");
    }

    #[test]
    fn no_proxy_takes_domains_addresses_ranges_and_ports() {
        for (server, no_proxy, is_direct) in [
            ("https://api.corp.example", "", false),
            ("https://api.corp.example", "corp.example", true),
            ("https://api.corp.example", ",other.example, .corp.example,", true),
            ("https://api.corp.example", "*.corp.example", true),
            ("https://api.mycorp.example", "corp.example", false),
            ("https://api.corp.example:6443", "corp.example:6443", true),
            ("https://api.corp.example:6443", "corp.example:443", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "198.51.100.0/24", false),
            ("https://192.0.2.7:6443", "*", true),
        ] {
            let proxy = chosen(server, None, &[("HTTPS_PROXY", "http://proxy.example"), ("no_proxy", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy:?}");
        }
    }
}
