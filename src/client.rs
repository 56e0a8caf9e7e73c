//! Connects to a Landfall server, for a follower or for the command line, with TLS and a bearer token if they are given.

use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::Uri;
use itertools::Itertools;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::files::read_file;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that has sent nothing for this long during a call or stream is pinged, to find out whether it has frozen.
const PING_AFTER: Duration = Duration::from_secs(10);
/// How long that server gets to answer.
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// How to trust a server, and how to prove who is calling.
///
/// Files are read each time that they are needed, since all of them are rotated.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The authorities to trust in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// The files of a client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub token_file: Option<PathBuf>,
    /// The name to expect in the server's certificate, if it is not the URL's host.
    pub server_name: Option<String>,
    /// Whether the token may cross the network without TLS.
    pub allows_plaintext: bool,
}

/// A Landfall server, with the credentials for it.
#[derive(Clone)]
pub struct Remote {
    pub url: Uri,
    credentials: Credentials,
}

pub type Connection = InterceptedService<Channel, Bearer>;

impl Remote {
    /// Refuses credentials that would go unused, or that anyone on the way could read.
    pub fn new(url: Uri, credentials: Credentials) -> anyhow::Result<Self> {
        let remote = Self { url, credentials };
        if remote.uses_tls() {
            return Ok(remote);
        }

        let Self { url, credentials } = &remote;
        let has_certificates = credentials.ca_cert.is_some() || credentials.identity.is_some();
        ensure!(!has_certificates, "certificates are given, but {url} is not https://");

        let exposes_token = credentials.token_file.is_some() && !remote.is_loopback();
        ensure!(
            !exposes_token || credentials.allows_plaintext,
            "the token would go to {url} unencrypted: use https://, or --allow-plaintext"
        );
        Ok(remote)
    }

    fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    fn uses_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Fails if a file cannot be used, so that a follower can say so at its start rather than retry for ever.
    pub fn check_files(&self) -> anyhow::Result<()> {
        if let Some(path) = &self.credentials.token_file {
            authorization(path)?;
        }
        self.endpoint()?;
        Ok(())
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let endpoint = Endpoint::from(self.url.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT);
        if !self.uses_tls() {
            return Ok(endpoint);
        }

        let Credentials { ca_cert, identity, server_name, .. } = &self.credentials;
        let tls = client_tls(ca_cert.as_deref(), identity.as_ref())?;
        let tls = tls.domain_name(server_name.as_deref().unwrap_or(self.host()));
        endpoint.tls_config(tls).context("cannot use those certificates")
    }

    /// `patience` is how long a call may take to answer or, for a stream, to open.
    pub async fn connect(&self, patience: Duration) -> anyhow::Result<Connection> {
        let connected = self.endpoint()?.timeout(patience).connect().await;

        // The outer errors say little more than "transport error".
        let channel = connected.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
        Ok(InterceptedService::new(channel, Bearer(self.credentials.token_file.clone())))
    }
}

/// Returns the message of a status. One that the transport made up says little by itself, so its cause is given.
pub fn describe(status: &Status) -> String {
    let root_cause = std::iter::successors(status.source(), |error| (*error).source()).last();
    match root_cause {
        Some(cause) if cause.is::<tonic::TimeoutExpired>() => "the server did not answer in time".into(),
        Some(cause) => format!(
            "the connection failed: {cause}. If it always does, the server may want https:// or a client certificate"
        ),
        None if status.message().is_empty() => status.code().description().into(),
        None => status.message().into(),
    }
}

/// Makes a client's TLS settings from files in PEM. With no `authority`, the system's are trusted.
pub fn client_tls(authority: Option<&Path>, identity: Option<&(PathBuf, PathBuf)>) -> anyhow::Result<ClientTlsConfig> {
    // tonic takes a file with no certificate for an empty list, and then blames the server.
    if let Some(path) = authority {
        read_chain(path)?;
    }
    if let Some((cert, _key)) = identity {
        read_chain(cert)?;
    }

    let tls = match authority {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_file(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let Some((cert, key)) = identity else { return Ok(tls) };
    Ok(tls.identity(Identity::from_pem(read_file(cert)?, read_file(key)?)))
}

/// Reads the certificates of a PEM file, which must have at least one.
pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_file(path)?.as_bytes()).try_collect();
    let chain = chain.with_context(|| format!("{} is not in PEM", path.display()))?;
    ensure!(!chain.is_empty(), "{} has no certificate in PEM", path.display());
    Ok(chain)
}

/// Adds the token in this file, if there is one, to each call.
#[derive(Clone)]
pub struct Bearer(Option<PathBuf>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(path) = &self.0 {
            let value = authorization(path).map_err(|error| Status::unauthenticated(format!("{error:#}")))?;
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

/// Reads a token, as the value of an `authorization` header.
fn authorization(token_file: &Path) -> anyhow::Result<AsciiMetadataValue> {
    let text = read_file(token_file)?;
    let token = text.trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "{} must hold one token, and nothing else", token_file.display());

    let mut value: AsciiMetadataValue = format!("Bearer {token}").parse()?;
    value.set_sensitive(true);
    Ok(value)
}
