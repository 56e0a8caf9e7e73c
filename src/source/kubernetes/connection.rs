//! A client of an API server that renews its credentials as kubectl does: when they expire, and after a 401.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http::HeaderValue;
use http::header::USER_AGENT;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Mutex;

use super::api::{Lines, Status, Transport, TransportError};
use super::exec_plugin;

const LANDFALL_USER_AGENT: &str = concat!("landfall/", env!("CARGO_PKG_VERSION"));
/// Credentials that are simply wrong must not have a plugin run for each request.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// A clone shares the client and its credentials.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    config: kube::Config,
    session: ArcSwap<Session>,
    /// When credentials were last fetched. Whoever is fetching them holds the lock.
    last_renewal: Arc<Mutex<Instant>>,
}

/// A client with one set of credentials.
struct Session {
    client: kube::Client,
    expires: Option<Timestamp>,
}

impl Session {
    /// Runs the kubeconfig's exec plugin, if it has one, and reads its certificate and token files.
    fn start(config: &kube::Config) -> anyhow::Result<Self> {
        let mut config = config.clone();
        config.headers.push((USER_AGENT, HeaderValue::from_static(LANDFALL_USER_AGENT)));
        let expires = exec_plugin::replace_with_credentials(&mut config.auth_info)?;

        let client = config.try_into().context("cannot use the kubeconfig's credentials or certificates")?;
        Ok(Self { client, expires })
    }

    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }
}

impl Connection {
    /// Blocks while an exec plugin runs, which may be waiting for its user to log in.
    pub fn new(config: kube::Config) -> anyhow::Result<Self> {
        let session = ArcSwap::from_pointee(Session::start(&config)?);
        Ok(Self(Arc::new(Shared { config, session, last_renewal: Arc::new(Mutex::new(Instant::now())) })))
    }

    /// Makes a request, and after a 401 makes it once more if there are new credentials.
    pub async fn request<R, F>(&self, send: impl Fn(kube::Client) -> F) -> kube::Result<R>
    where
        F: Future<Output = kube::Result<R>>,
    {
        let mut session = self.0.session.load_full();
        if session.has_expired() {
            session = self.renew(&session).await.unwrap_or(session);
        }

        let outcome = send(session.client.clone()).await;
        let is_unauthorized = matches!(&outcome, Err(kube::Error::Api(status)) if status.code == 401);
        if is_unauthorized && let Some(renewed) = self.renew(&session).await {
            return send(renewed.client.clone()).await;
        }
        outcome
    }

    /// Returns a session that is newer than `outdated`, if one can be had.
    async fn renew(&self, outdated: &Arc<Session>) -> Option<Arc<Session>> {
        // kube refreshes an OIDC token by itself, and holds the latest refresh token. A new client would lose that.
        if self.0.config.auth_info.auth_provider.is_some() {
            return None;
        }

        let mut last_renewal = self.0.last_renewal.clone().lock_owned().await;
        let current = self.0.session.load_full();
        if !Arc::ptr_eq(&current, outdated) {
            return Some(current);
        }
        if last_renewal.elapsed() < MIN_RENEWAL_INTERVAL {
            return None;
        }

        // The task holds the lock and stores the session, so that a slow plugin's work outlasts this request's timeout.
        let shared = self.0.clone();
        let renewal = tokio::task::spawn_blocking(move || {
            let started = Session::start(&shared.config);
            *last_renewal = Instant::now();
            match started {
                Ok(session) => {
                    shared.session.store(Arc::new(session));
                    Some(shared.session.load_full())
                }
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot renew the credentials");
                    None
                }
            }
        });
        renewal.await.ok().flatten()
    }
}

fn get_request(path: &str) -> kube::Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)
}

impl Transport for Connection {
    async fn get(&self, path: &str) -> Result<String, TransportError> {
        Ok(self.request(|client| async move { client.request_text(get_request(path)?).await }).await?)
    }

    async fn get_lines(&self, path: &str) -> Result<Lines, TransportError> {
        let body = self.request(|client| async move { client.request_stream(get_request(path)?).await }).await?;
        Ok(body.lines().map_err(|error| TransportError::Broken(error.into())).boxed())
    }
}

impl From<kube::Error> for TransportError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(Status { code: status.code, message: status.message }),
            other => Self::Broken(other.into()),
        }
    }
}
