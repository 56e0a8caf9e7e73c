//! The requests that Landfall makes of an API server, and the ways in which they fail.
//!
//! kube's own watcher hides bookmarks and the clean end of a watch, and those are the only signs that tell a quiet
//! cluster from a stalled one. So this uses kube only to build and to send the requests.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::core::params::{ListParams, VersionMatch, WatchParams};
use landfall_core::manifest::Header;
use landfall_core::model::{Key, Kind, Text, Version};
use landfall_core::words::quote_safely;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use smol_str::format_smolstr;
use tokio::time::timeout;

const PAGE_SIZE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request for a few lines of text may take.
const SMALL_REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// How much later than it was asked to the API server may end a watch.
const WATCH_GRACE: Duration = Duration::from_secs(4);

/// Sends GET requests to an API server. A `path` includes its query.
pub trait Transport: Clone + Send + Sync + 'static {
    /// The whole body of the response.
    fn get(&self, path: &str) -> impl Future<Output = Result<String, TransportError>> + Send;

    /// The body of the response, line by line as it arrives.
    fn get_lines(&self, path: &str) -> impl Future<Output = Result<Lines, TransportError>> + Send;
}

pub type Lines = BoxStream<'static, Result<String, TransportError>>;

#[derive(Debug)]
pub enum TransportError {
    /// The API server answered with a failure.
    Status(Status),
    /// There was no answer, or it broke off.
    Broken(anyhow::Error),
}

/// Kubernetes' `Status`, from a failed response or from a watch's ERROR event.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server does not accept these credentials")]
    Unauthorized,
    #[error(
        r#"not allowed to read {0}: grant a ClusterRole the rule {{apiGroups: ["{1}"], resources: ["{0}"], verbs: ["list", "watch"]}}"#,
        .kind.info().plural,
        .kind.group()
    )]
    Forbidden { kind: Kind },
    #[error("the API server does not serve {}", .kind.info().plural)]
    NotFound { kind: Kind },
    /// This is a 410. Only a new list can continue from here.
    #[error("the position in the API server's history has expired")]
    Expired,
    #[error("the API server answered {}: {}", .0.code, quote_safely(&.0.message))]
    Failed(Status),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the answer is not a Kubernetes API server's")]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Connection(anyhow::Error),
}

impl ApiError {
    /// Interprets the failure of a request for objects of this kind.
    fn of_kind(kind: Kind, error: TransportError) -> Self {
        match error {
            TransportError::Status(Status { code: 403, .. }) => Self::Forbidden { kind },
            TransportError::Status(Status { code: 404, .. }) => Self::NotFound { kind },
            TransportError::Status(Status { code: 410, .. }) => Self::Expired,
            other => other.into(),
        }
    }

    /// Whether the API server said no, as it will again until somebody changes the credentials or the cluster.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Unauthorized | Self::Forbidden { .. } | Self::NotFound { .. })
    }

    /// The `reason` label in metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unauthorized => "unauthorized",
            Self::Forbidden { .. } => "forbidden",
            Self::NotFound { .. } => "not_found",
            Self::Expired => "expired",
            Self::Failed(_) => "server_error",
            Self::Timeout => "timeout",
            Self::Malformed(_) => "malformed",
            Self::Connection(_) => "connection",
        }
    }

    /// The message with all its causes, for a log.
    pub fn with_causes(&self) -> String {
        let chain = std::iter::successors(Some(self as &dyn std::error::Error), |error| error.source());
        itertools::join(chain, ": ")
    }
}

impl From<TransportError> for ApiError {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::Status(Status { code: 401, .. }) => Self::Unauthorized,
            TransportError::Status(status) => Self::Failed(status),
            TransportError::Broken(error) => Self::Connection(error),
        }
    }
}

impl From<tokio::time::error::Elapsed> for ApiError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Timeout
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Connection(error.into())
    }
}

/// The objects of one kind, at the version at which they are asked for.
#[derive(Clone, Copy)]
pub struct Resource {
    pub kind: Kind,
    pub api_version: &'static str,
}

impl Resource {
    pub fn preferred(kind: Kind) -> Self {
        Self { kind, api_version: kind.info().api_version }
    }

    /// An empty `namespace` means all of them.
    fn collection(self, namespace: &str) -> kube::core::Request {
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        kube::core::Request::new(format!("{}{scope}/{}", version_path(self.api_version), self.kind.info().plural))
    }

    fn field_selector(self) -> Option<String> {
        self.kind.info().field_selector.map(String::from)
    }
}

fn version_path(api_version: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}")
}

pub enum WatchEvent {
    /// The object, as JSON, was added or modified.
    Applied(Box<RawValue>),
    Deleted(Box<RawValue>),
    /// Every change up to this object's resource version has been sent.
    Bookmark(Box<RawValue>),
}

impl WatchEvent {
    fn parse(kind: Kind, line: &str) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "UPPERCASE")]
        enum Type {
            Added,
            Modified,
            Deleted,
            Bookmark,
            Error,
        }

        #[derive(Deserialize)]
        struct Line {
            r#type: Type,
            object: Box<RawValue>,
        }

        let Line { r#type, object } = serde_json::from_str(line)?;
        match r#type {
            Type::Added | Type::Modified => Ok(Self::Applied(object)),
            Type::Deleted => Ok(Self::Deleted(object)),
            Type::Bookmark => Ok(Self::Bookmark(object)),
            Type::Error => Err(ApiError::of_kind(kind, TransportError::Status(serde_json::from_str(object.get())?))),
        }
    }

    pub fn json(&self) -> &str {
        let (Self::Applied(object) | Self::Deleted(object) | Self::Bookmark(object)) = self;
        object.get()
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

/// The answer to a list of the objects with one name.
pub struct Lookup {
    /// The point in the cluster's history that the answer shows.
    pub resource_version: Text,
    /// The JSON of the object, if there was one at that point.
    pub object: Option<String>,
}

/// An API server. A clone shares its connections.
#[derive(Clone)]
pub struct Api<T> {
    transport: T,
    page_timeout: Duration,
}

impl<T: Transport> Api<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, page_timeout: PAGE_TIMEOUT }
    }

    pub fn with_page_timeout(&self, page_timeout: Duration) -> Self {
        Self { transport: self.transport.clone(), page_timeout }
    }

    /// Gives `each` the JSON of every object, and returns the resource version from which to watch.
    pub async fn list(&self, resource: Resource, mut each: impl FnMut(&str)) -> Result<Text, ApiError> {
        let mut params =
            ListParams { field_selector: resource.field_selector(), ..ListParams::default().limit(PAGE_SIZE) };
        loop {
            let path = resource.collection("").list(&params)?.uri().to_string();
            let text = self.get_objects(resource.kind, &path, self.page_timeout).await?;
            let page: Page<'_> = serde_json::from_str(&text)?;

            for item in page.items.into_iter().flatten() {
                each(item.get());
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    /// Finds one object as it is now or, given a resource version, as it was exactly then. Only an API server that is
    /// in touch with etcd can answer. This is a list, since Landfall is not granted `get`.
    pub async fn look_up(&self, resource: Resource, key: &Key, as_of: Option<&str>) -> Result<Lookup, ApiError> {
        let selectors = std::iter::once(format!("metadata.name={}", key.name)).chain(resource.field_selector());
        let mut params = ListParams::default().fields(&itertools::join(selectors, ","));
        if let Some(resource_version) = as_of {
            params = params.at(resource_version).matching(VersionMatch::Exact);
        }

        let path = resource.collection(&key.namespace).list(&params)?.uri().to_string();
        let text = self.get_objects(resource.kind, &path, SMALL_REQUEST_TIMEOUT).await?;
        let page: Page<'_> = serde_json::from_str(&text)?;

        let has_key = |json: &&str| serde_json::from_str::<Header>(json).is_ok_and(|header| header.key() == *key);
        let object = page.items.into_iter().flatten().map(RawValue::get).find(has_key);
        Ok(Lookup { resource_version: page.metadata.resource_version, object: object.map(String::from) })
    }

    /// Watches from a resource version. The API server ends the stream after `length`, which proves that it was live.
    pub async fn watch(
        &self,
        resource: Resource,
        after: &str,
        length: Duration,
    ) -> Result<impl Stream<Item = Result<WatchEvent, ApiError>> + use<T>, ApiError> {
        let kind = resource.kind;
        let silence_limit = length + WATCH_GRACE;
        let params = WatchParams::default().timeout(length.as_secs() as u32);
        let params = WatchParams { field_selector: resource.field_selector(), ..params };

        let path = resource.collection("").watch(&params, after)?.uri().to_string();
        let opened = timeout(SMALL_REQUEST_TIMEOUT, self.transport.get_lines(&path)).await?;
        let lines = opened.map_err(|error| ApiError::of_kind(kind, error))?;

        Ok(tokio_stream::StreamExt::timeout(lines, silence_limit).map(move |line| {
            let line = line.map_err(|_silence| ApiError::Timeout)??;
            WatchEvent::parse(kind, &line)
        }))
    }

    /// The version that the API server behaves as. With `--emulated-version` that is not its binary's.
    pub async fn version(&self) -> Result<Text, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Info {
            git_version: Text,
            #[serde(default)]
            emulation_minor: Text,
        }

        let info: Info = self.get_json("/version").await?;
        let binary = info.git_version.parse::<Version>();
        let emulated_minor = info.emulation_minor.trim_end_matches('+').parse::<u32>();
        Ok(match (binary, emulated_minor) {
            // The patch number is left out, since the binary has every fix. A vendor's suffix still says who runs it.
            (Ok(binary), Ok(minor)) if minor != binary.minor => {
                let suffix = info.git_version.find(['-', '+']).map_or("", |start| &info.git_version[start..]);
                format_smolstr!("v1.{minor}{suffix}")
            }
            _ => info.git_version,
        })
    }

    /// Asks discovery for each `apiVersion` at which the cluster has this kind.
    pub async fn served_versions(&self, kind: Kind) -> Result<Vec<Text>, ApiError> {
        #[derive(Deserialize)]
        struct ResourceList {
            resources: Vec<Named>,
        }

        #[derive(Deserialize)]
        struct Named {
            name: Text,
        }

        // The kinds of one group need not all be at each of its versions.
        let mut served = Vec::new();
        for api_version in self.versions_of_group(kind.group()).await? {
            let list: ResourceList = self.get_json(&version_path(&api_version)).await?;
            if list.resources.iter().any(|resource| resource.name == kind.info().plural) {
                served.push(api_version);
            }
        }
        Ok(served)
    }

    async fn versions_of_group(&self, name: &str) -> Result<Vec<Text>, ApiError> {
        #[derive(Deserialize)]
        struct GroupList {
            groups: Vec<Group>,
        }

        #[derive(Deserialize)]
        struct Group {
            name: Text,
            versions: Vec<GroupVersion>,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct GroupVersion {
            group_version: Text,
        }

        if name.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        let list: GroupList = self.get_json("/apis").await?;
        let versions = list.groups.into_iter().filter(|group| group.name == name).flat_map(|group| group.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    async fn get_objects(&self, kind: Kind, path: &str, limit: Duration) -> Result<String, ApiError> {
        timeout(limit, self.transport.get(path)).await?.map_err(|error| ApiError::of_kind(kind, error))
    }

    async fn get_json<R: DeserializeOwned>(&self, path: &str) -> Result<R, ApiError> {
        let text = timeout(SMALL_REQUEST_TIMEOUT, self.transport.get(path)).await??;
        Ok(serde_json::from_str(&text)?)
    }
}
