//! An API server in memory, with a history that a test can change, break and wind back. It keeps time by tokio's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use itertools::Itertools;
use landfall_core::model::{Kind, group_of};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::source::kubernetes::api::{Lines, Status, Transport, TransportError};

/// How often an open watch looks for new writes.
const POLL: Duration = Duration::from_millis(100);

/// What becomes of the requests for one resource.
#[derive(Clone, Copy)]
pub enum Fault {
    Status(u16),
    /// Lists work, and each watch is refused with this code.
    WatchStatus(u16),
    /// Lists work, and each watch sends an ERROR event with this code.
    ErrorEvent(u16),
    /// Each list is answered this late, with the objects as they were when it was asked.
    SlowList(Duration),
}

/// One write. Its resource version is its place in the history, from 1.
#[derive(Clone)]
pub struct Write {
    plural: &'static str,
    name: String,
    /// This is `None` for a deletion.
    object: Option<Value>,
}

pub struct State {
    pub history: Vec<Write>,
    /// The `apiVersion` and plural of each resource that is served.
    pub served: BTreeSet<(&'static str, &'static str)>,
    /// The faults, by the resource's plural.
    pub faults: BTreeMap<&'static str, Fault>,
    /// The code with which every request fails, if any.
    pub outage: Option<u16>,
    pub version: Value,
    /// How many times each resource has been listed whole.
    pub lists: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub struct ScriptedServer(Arc<Mutex<State>>);

impl ScriptedServer {
    /// Serves every kind at its preferred version, and has only the namespace kube-system.
    pub fn new() -> Self {
        let server = Self(Arc::new(Mutex::new(State {
            history: Vec::new(),
            served: Kind::watched().map(|kind| (kind.info().api_version, kind.info().plural)).collect(),
            faults: BTreeMap::new(),
            outage: None,
            version: json!({"gitVersion": "v1.34.3"}),
            lists: BTreeMap::new(),
        })));
        server.set_cluster_id("production");
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn set_cluster_id(&self, uid: &str) {
        self.write(Kind::Namespace, "kube-system", Some(json!({"metadata": {"uid": uid}})));
    }

    pub fn add(&self, kind: Kind, name: &str) {
        self.write(kind, name, Some(json!({})));
    }

    pub fn delete(&self, kind: Kind, name: &str) {
        self.write(kind, name, None);
    }

    /// Moves the resource version on, as the writes to kinds that Landfall does not read do.
    pub fn renew_leases(&self, count: usize) {
        let write = Write { plural: "leases", name: "leader".into(), object: Some(json!({})) };
        self.state().history.extend(std::iter::repeat_n(write, count));
    }

    pub fn fail(&self, kind: Kind, fault: Fault) {
        self.state().faults.insert(kind.info().plural, fault);
    }

    pub fn mend(&self, kind: Kind) {
        self.state().faults.remove(kind.info().plural);
    }

    /// Serves the kind at these versions and no others.
    pub fn serve(&self, kind: Kind, api_versions: &[&'static str]) {
        let plural = kind.info().plural;
        let mut state = self.state();
        state.served.retain(|&(_, served)| served != plural);
        state.served.extend(api_versions.iter().map(|&api_version| (api_version, plural)));
    }

    pub fn lists_of(&self, kind: Kind) -> usize {
        self.state().lists.get(kind.info().plural).copied().unwrap_or(0)
    }

    fn write(&self, kind: Kind, name: &str, object: Option<Value>) {
        self.state().history.push(Write { plural: kind.info().plural, name: name.into(), object });
    }

    /// Sends the writes after `sent` as they come, until `end`. An outage breaks the stream.
    fn watch(&self, plural: String, sent: usize, end: Instant) -> Lines {
        let lines = futures::stream::unfold((self.clone(), plural, sent), move |(server, plural, sent)| async move {
            while Instant::now() < end {
                if server.state().outage.is_some() {
                    let broken = Err(TransportError::Broken(anyhow::anyhow!("connection reset")));
                    return Some((broken, (server, plural, sent)));
                }

                let next = server.state().next_event(&plural, sent);
                match next {
                    Some((resource_version, event)) => {
                        return Some((Ok(event.to_string()), (server, plural, resource_version)));
                    }
                    None => sleep(POLL).await,
                }
            }
            None
        });
        lines.boxed()
    }
}

/// A request's path, split up.
struct Request {
    api_version: String,
    /// This is empty for a request to discovery.
    plural: String,
    query: BTreeMap<String, String>,
}

impl Request {
    fn parse(path: &str) -> Self {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let steps = path.split('/').skip(1).collect_vec();
        let version_end = steps.len().min(if steps[0] == "apis" { 3 } else { 2 });

        let query = query.split('&').filter_map(|pair| pair.split_once('='));
        let unescape = |value: &str| value.replace("%3D", "=").replace("%2C", ",");
        Self {
            api_version: steps[1..version_end].join("/"),
            plural: steps[version_end..].last().copied().unwrap_or_default().to_owned(),
            query: query.map(|(name, value)| (name.to_owned(), unescape(value))).collect(),
        }
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.query.get(name).map(|value| value.parse().unwrap())
    }

    fn selected_name(&self) -> Option<&str> {
        self.query.get("fieldSelector")?.split(',').find_map(|term| term.strip_prefix("metadata.name="))
    }
}

fn failure(code: u16) -> TransportError {
    TransportError::Status(Status { code, message: "scripted".into() })
}

impl Write {
    fn to_json(&self, resource_version: usize) -> Value {
        let mut object = self.object.clone().unwrap_or_else(|| json!({}));
        object["metadata"]["name"] = self.name.as_str().into();
        object["metadata"]["resourceVersion"] = resource_version.to_string().into();
        if Kind::watched().any(|kind| kind.info().plural == self.plural && kind.info().is_namespaced) {
            object["metadata"]["namespace"] = "default".into();
        }
        object
    }
}

impl State {
    /// As in a real API server, permission is checked before the path.
    fn admit(&self, request: &Request) -> Result<Option<Fault>, TransportError> {
        let fault = self.faults.get(request.plural.as_str()).copied();
        if let Some(Fault::Status(code)) = fault {
            return Err(failure(code));
        }

        let is_requested =
            |&(api_version, plural): &(&str, &str)| api_version == request.api_version && plural == request.plural;
        if self.served.iter().any(is_requested) { Ok(fault) } else { Err(failure(404)) }
    }

    fn discovery(&self, api_version: &str) -> Value {
        if api_version.is_empty() {
            let versions = self.served.iter().map(|&(api_version, _)| api_version).dedup();
            let groups =
                versions.map(|version| json!({"name": group_of(version), "versions": [{"groupVersion": version}]}));
            return json!({"groups": groups.collect_vec()});
        }

        let resources = self.served.iter().filter(|&&(served, _)| served == api_version);
        json!({"resources": resources.map(|(_, plural)| json!({"name": plural})).collect_vec()})
    }

    fn list(&mut self, request: &Request) -> Result<Value, TransportError> {
        let as_of = request.number("resourceVersion").unwrap_or(self.history.len());
        let history = self.history.get(..as_of).ok_or_else(|| failure(504))?;

        let mut objects = BTreeMap::new();
        for (index, write) in history.iter().enumerate().filter(|(_, write)| write.plural == request.plural) {
            if write.object.is_some() {
                objects.insert(write.name.as_str(), write.to_json(index + 1));
            } else {
                objects.remove(write.name.as_str());
            }
        }

        match request.selected_name() {
            Some(selected) => objects.retain(|name, _| *name == selected),
            None => *self.lists.entry(request.plural.clone()).or_default() += 1,
        }
        Ok(json!({"metadata": {"resourceVersion": as_of.to_string()}, "items": objects.into_values().collect_vec()}))
    }

    /// The first write to the resource after this resource version, with its own.
    fn next_event(&self, plural: &str, after: usize) -> Option<(usize, Value)> {
        let (index, write) = self.history.iter().enumerate().skip(after).find(|(_, write)| write.plural == plural)?;
        let change = if write.object.is_some() { "MODIFIED" } else { "DELETED" };
        Some((index + 1, json!({"type": change, "object": write.to_json(index + 1)})))
    }
}

impl Transport for ScriptedServer {
    async fn get(&self, path: &str) -> Result<String, TransportError> {
        if let Some(code) = self.state().outage {
            return Err(failure(code));
        }
        if path == "/version" {
            return Ok(self.state().version.to_string());
        }

        let request = Request::parse(path);
        if request.plural.is_empty() {
            return Ok(self.state().discovery(&request.api_version).to_string());
        }

        let fault = self.state().admit(&request)?;
        let list = self.state().list(&request)?;
        if let Some(Fault::SlowList(delay)) = fault {
            sleep(delay).await;
        }
        Ok(list.to_string())
    }

    async fn get_lines(&self, path: &str) -> Result<Lines, TransportError> {
        if let Some(code) = self.state().outage {
            return Err(failure(code));
        }

        let request = Request::parse(path);
        let fault = self.state().admit(&request)?;
        match fault {
            Some(Fault::WatchStatus(code)) => Err(failure(code)),
            Some(Fault::ErrorEvent(code)) => {
                let event = json!({"type": "ERROR", "object": {"kind": "Status", "code": code}});
                Ok(futures::stream::iter([Ok(event.to_string())]).boxed())
            }
            _ => {
                let end = Instant::now() + Duration::from_secs(request.number("timeoutSeconds").unwrap() as u64);
                let after = request.number("resourceVersion").unwrap();
                Ok(self.watch(request.plural, after, end))
            }
        }
    }
}
