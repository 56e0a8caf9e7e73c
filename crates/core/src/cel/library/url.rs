//! Kubernetes' URL library.
//!
//! It reads a URL as Go does, which keeps it as written. The `url` crate follows browsers instead: it drops default
//! ports, resolves `..`, and refuses a bare path.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Library;
use crate::cel::value::{Key, Value};
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["url", "isURL"],
    methods: &["getScheme", "getHost", "getHostname", "getPort", "getEscapedPath", "getQuery"],
    call,
};

// What each part of a URL may hold besides letters and digits.
const IN_USER: &[u8] = b"-._:~!$&'()*+,;=%@";
const IN_HOST: &[u8] = b"-_.~!$&'()*+,;=:[]<>\"%";
const IN_WRITTEN_PATH: &[u8] = b"-_.~$&+,/:;=@!'()*[]%";
/// What is left as it is when a path has to be escaped.
const IN_ESCAPED_PATH: &[u8] = b"-_.~$&+,/:;=@";

#[derive(Default)]
pub struct Url {
    pub source_len: usize,
    scheme: String,
    /// What follows the scheme, if that does not start with a slash, as in `mailto:`.
    opaque: String,
    user: Option<String>,
    /// The host and any port.
    host: String,
    escaped_path: String,
    query: Option<String>,
    fragment: String,
}

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("url" | "isURL", [Value::String(text)]) => {
            meter.spend(text.len())?;
            if name == "isURL" {
                return Ok(Value::Bool(Url::is_valid(text)));
            }
            Value::Url(Rc::new(Url::parse(text).ok_or_else(|| Failure::error("invalid URL"))?))
        }
        ("getScheme", [Value::Url(url)]) => Value::text(&url.scheme),
        ("getHost", [Value::Url(url)]) => Value::text(&url.host),
        ("getHostname", [Value::Url(url)]) => {
            let (name, _) = split_port(&url.host);
            Value::text(name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name))
        }
        ("getPort", [Value::Url(url)]) => Value::text(split_port(&url.host).1),
        ("getEscapedPath", [Value::Url(url)]) => Value::text(&url.escaped_path),
        ("getQuery", [Value::Url(url)]) => {
            meter.spend(url.source_len)?;
            parse_query(url.query.as_deref().unwrap_or_default())?
        }
        _ => return Err(Failure::NoOverload),
    })
}

/// Go has two parsers, which differ on a URL without a scheme.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// In an HTTP request, `//a/b` is a path.
    Request,
    /// In a link, `//a/b` has a host.
    Link,
}

impl Url {
    /// Whether the text is an absolute URL or an absolute path.
    pub fn is_valid(text: &str) -> bool {
        Self::parse_in(Context::Request, text).is_some()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::parse_in(Context::Request, text)?;
        let (main, fragment) = text.split_once('#').unwrap_or((text, ""));
        unescape(fragment)?;
        Some(Self { source_len: text.len(), fragment: fragment.into(), ..Self::parse_in(Context::Link, main)? })
    }

    fn parse_in(context: Context, text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self { escaped_path: text.into(), ..Self::default() });
        }
        if text.bytes().any(|byte| byte.is_ascii_control()) {
            return None;
        }

        let mut url = Self::default();
        let mut rest = text;
        if let Some((scheme, tail)) = rest.split_once(':')
            && scheme.starts_with(|character: char| character.is_ascii_alphabetic())
            && has_only(scheme, b"+-.")
        {
            url.scheme = scheme.to_ascii_lowercase();
            rest = tail;
        }
        if let Some((head, query)) = rest.split_once('?') {
            url.query = Some(query.into());
            rest = head;
        }
        if !rest.starts_with('/') {
            return if url.scheme.is_empty() { None } else { Some(Self { opaque: rest.into(), ..url }) };
        }

        let may_have_host = !url.scheme.is_empty() || (context == Context::Link && !rest.starts_with("///"));
        if may_have_host && let Some(tail) = rest.strip_prefix("//") {
            let (mut host, path) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
            if let Some((user, after_user)) = host.rsplit_once('@') {
                if !has_only(user, IN_USER) || unescape(user).is_none() {
                    return None;
                }
                url.user = Some(user.into());
                host = after_user;
            }
            url.host = parse_host(host)?;
            rest = path;
        }
        url.escaped_path = escape_path(rest)?;
        Some(url)
    }

    pub fn equals(&self, other: &Self) -> bool {
        (&self.scheme, &self.opaque, &self.user, &self.host) == (&other.scheme, &other.opaque, &other.user, &other.host)
            && (&self.escaped_path, &self.query, &self.fragment) == (&other.escaped_path, &other.query, &other.fragment)
    }
}

fn has_only(text: &str, punctuation: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// Splits a host into its name and its port, which may be empty.
fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or((host, ""))
}

fn parse_host(host: &str) -> Option<String> {
    let (name, _) = split_port(host);
    let has_valid_port = if host.starts_with('[') { name.ends_with(']') } else { name != host || !host.contains(':') };
    let is_allowed = |byte: u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || IN_HOST.contains(&byte);
    // Of ASCII, only the percent sign itself may be escaped.
    let escapes_ascii = |escape: &str| !escape.starts_with("25") && escape < "8";

    if !has_valid_port || !host.bytes().all(is_allowed) || host.split('%').skip(1).any(escapes_ascii) {
        return None;
    }
    Some(String::from_utf8_lossy(&unescape(host)?).into())
}

/// Decodes percent escapes. Returns `None` if one is malformed.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        if byte == b'%' {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            decoded.push((digit()? * 16 + digit()?) as u8);
        } else {
            decoded.push(byte);
        }
    }
    Some(decoded)
}

/// A path stays as it was written if that is a valid way to write it.
fn escape_path(path: &str) -> Option<String> {
    let decoded = unescape(path)?;
    if has_only(path, IN_WRITTEN_PATH) {
        return Some(path.into());
    }

    let mut escaped = String::new();
    for byte in decoded {
        if byte.is_ascii_alphanumeric() || IN_ESCAPED_PATH.contains(&byte) {
            escaped.push(byte.into());
        } else {
            escaped += &format!("%{byte:02X}");
        }
    }
    Some(escaped)
}

/// Maps each name to its values. A malformed pair is left out.
fn parse_query(query: &str) -> Result<Value> {
    let as_text = |bytes| String::from_utf8(bytes).map_err(|_| Failure::unsupported("a URL's query is not UTF-8"));
    let mut by_name = BTreeMap::<Key, Vec<Value>>::new();

    for pair in query.replace('+', " ").split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some((name, value)) = unescape(name).zip(unescape(value)) {
            by_name.entry(Key::String(as_text(name)?.into())).or_default().push(Value::text(&as_text(value)?));
        }
    }
    Ok(Value::map(by_name.into_iter().map(|(name, values)| (name, Value::list(values))).collect()))
}
