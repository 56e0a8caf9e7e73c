//! The three requests that Landfall makes of an API server.
//!
//! kube's own watcher hides bookmarks and the clean end of a watch, and those are the only signs that tell a quiet
//! cluster from a stalled one. So this uses kube's client directly.

use std::time::Duration;

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt};
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use landfall_core::model::{Kind, Text};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

/// The server ends each watch after this many seconds, which proves that it was live.
const WATCH_SECONDS: u32 = 8;
const WATCH_SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: u32 = 500;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        r#"not allowed to read {0}: grant a ClusterRole the rule {{apiGroups: ["{1}"], resources: ["{0}"], verbs: ["list", "watch"]}}"#,
        .kind.info().plural,
        .kind.group()
    )]
    Forbidden { kind: Kind },
    #[error("the API server does not accept these credentials")]
    Unauthorized,
    #[error("the API server does not serve this kind")]
    NotServed,
    /// Only a new list can continue from here.
    #[error("the position in the API server's history has expired")]
    Expired,
    #[error("the API server did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

fn other(error: impl Into<anyhow::Error>) -> ApiError {
    ApiError::Other(error.into())
}

fn classify(kind: Kind, error: kube::Error) -> ApiError {
    match &error {
        kube::Error::Api(status) if status.code == 401 => ApiError::Unauthorized,
        kube::Error::Api(status) if status.code == 403 => ApiError::Forbidden { kind },
        kube::Error::Api(status) if status.code == 404 => ApiError::NotServed,
        kube::Error::Api(status) if status.code == 410 => ApiError::Expired,
        _ => other(error),
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: Text,
    r#continue: String,
}

#[derive(Deserialize)]
pub struct WatchEvent {
    #[serde(rename = "type")]
    pub change: Change,
    pub object: Box<RawValue>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Clone)]
pub struct Api(kube::Client);

fn collection(kind: Kind) -> Request {
    let root = if kind.group().is_empty() { "api" } else { "apis" };
    Request::new(format!("/{root}/{}/{}", kind.info().api_version, kind.info().plural))
}

/// Finished pods hold nothing, and a busy batch cluster has many.
fn field_selector(kind: Kind) -> Option<String> {
    (kind == Kind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into())
}

impl Api {
    pub fn new(config: &kube::Config) -> anyhow::Result<Self> {
        Ok(Self(config.clone().try_into()?))
    }

    async fn page(&self, kind: Kind, params: &ListParams, limit: Duration) -> Result<String, ApiError> {
        let request = collection(kind).list(params).map_err(other)?;
        timeout(limit, self.0.request_text(request)).await?.map_err(|error| classify(kind, error))
    }

    /// Gives `each` the JSON of every object, and returns the resource version from which to watch.
    pub async fn list(&self, kind: Kind, mut each: impl FnMut(&str)) -> Result<Text, ApiError> {
        let mut params = ListParams { field_selector: field_selector(kind), ..ListParams::default().limit(PAGE_SIZE) };
        loop {
            let text = self.page(kind, &params, LIST_TIMEOUT).await?;
            let Page { metadata, items } = serde_json::from_str(&text).map_err(other)?;
            items.into_iter().flatten().for_each(|item| each(item.get()));
            if metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version);
            }
            params.continue_token = Some(metadata.r#continue);
        }
    }

    pub async fn watch(
        &self,
        kind: Kind,
        after: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent, ApiError>> + use<>, ApiError> {
        let params =
            WatchParams { field_selector: field_selector(kind), ..WatchParams::default().timeout(WATCH_SECONDS) };
        let request = collection(kind).watch(&params, after).map_err(other)?;
        let body = timeout(WATCH_SILENCE_LIMIT, self.0.request_stream(request))
            .await?
            .map_err(|error| classify(kind, error))?;
        let lines = tokio_stream::StreamExt::timeout(body.lines().map_err(other), WATCH_SILENCE_LIMIT);
        Ok(lines.map(|line| serde_json::from_str(&line.map_err(other)??).map_err(other)))
    }

    /// Returns the server's version, after a read that only a server in touch with etcd can answer.
    pub async fn probe(&self) -> Result<Text, ApiError> {
        self.page(Kind::Node, &ListParams::default().fields("metadata.name=landfall-probe"), WATCH_SILENCE_LIMIT)
            .await?;
        Ok(timeout(WATCH_SILENCE_LIMIT, self.0.apiserver_version()).await?.map_err(other)?.git_version.into())
    }
}
