//! The calls that the load test makes: each method's path and requests, and what a right answer looks like.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use bytes::{BufMut, Bytes};
use clap::ValueEnum;
use http::Uri;
use prost::Message;
use serde_json::Value;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus};

use crate::cloud::{in_queue, job, with_device_claim, with_volume_claim};
use crate::fleet::{gpu_pod, unschedulable_pod, with_spread};
use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ForecastRequest, ForecastResponse, Outcome,
    ScoreRequest, ScoreResponse, Workload, workload::Source,
};
use crate::template::{SERIAL, Template};

/// The number of pods that differ in app, zone and CPU. A serial number gives each call its own name and memory.
const VARIANTS: usize = 3000;
/// The number of nodes that an answer is asked to name.
const LIMIT: u32 = 10;
/// A gRPC message starts with a flag for compression and four bytes of length.
const PREFIX_BYTES: usize = 5;

/// The next call's serial number. The whole process shares it, so that no two scenarios send the same pod either.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Method {
    /// grpc.health.v1's Check, which costs only the transport
    Health,
    /// The ten best nodes for a GPU pod with node affinity
    Score,
    /// The same with anti-affinity and topology spread
    Spread,
    /// The same with a volume claim that waits for its pod
    Volume,
    /// The same with its GPUs from a device claim
    Claim,
    /// The first ten nodes for GPU pods, of which a third fit nowhere
    Filter,
    /// Why a GPU pod fits nowhere, and what would fix it
    Explain,
    /// Whether a Job of four GPU pods starts, through a ResourceQuota and Kueue
    Forecast,
}

impl Method {
    /// What queues and people together might ask: mostly about single pods, and one call in ten about a whole job.
    pub const MIX: [Self; 10] = {
        use Method::*;
        [Score, Spread, Filter, Volume, Score, Claim, Filter, Score, Volume, Forecast]
    };

    pub fn path(self) -> &'static str {
        match self {
            Self::Health => "/grpc.health.v1.Health/Check",
            Self::Score | Self::Spread | Self::Volume | Self::Claim => "/landfall.v1.PlacementService/Score",
            Self::Filter => "/landfall.v1.PlacementService/Filter",
            Self::Explain => "/landfall.v1.PlacementService/Explain",
            Self::Forecast => "/landfall.v1.PlacementService/Forecast",
        }
    }

    /// Fails unless the server did the work that the method stands for.
    pub fn verify(self, body: &[u8]) -> anyhow::Result<()> {
        let message = body.get(PREFIX_BYTES..).context("the answer is empty")?;
        match self {
            Self::Health => ensure!(HealthCheckResponse::decode(message)?.status() == ServingStatus::Serving),
            Self::Score | Self::Spread | Self::Volume | Self::Claim => {
                ensure!(!ScoreResponse::decode(message)?.nodes.is_empty(), "a pod to score fits nowhere");
            }
            Self::Filter => {
                let FilterResponse { candidate_count, feasible_count, nodes, .. } = FilterResponse::decode(message)?;
                ensure!(candidate_count > 0, "no node was considered");
                ensure!(nodes.len() == feasible_count.min(LIMIT) as usize, "the nodes that fit are not named");
            }
            Self::Explain => {
                ensure!(ExplainResponse::decode(message)?.feasible_count == 0, "a pod to explain fits somewhere")
            }
            Self::Forecast => {
                let forecast = ForecastResponse::decode(message)?;
                ensure!(forecast.outcome() == Outcome::Starts, "a job does not start: {forecast:?}");
                ensure!(forecast.workloads.iter().all(|job| job.queue.is_some()), "a job has met no queue");
            }
        }
        Ok(())
    }
}

/// An endless source of encoded requests for one method.
pub struct Requests {
    pub method: Method,
    pub uri: Uri,
    manifests: Vec<Template>,
}

impl Requests {
    pub fn new(method: Method, address: SocketAddr) -> anyhow::Result<Self> {
        let uri = format!("http://{address}{}", method.path()).parse()?;
        let manifests = (0..VARIANTS).filter_map(|index| manifest(method, index));
        Ok(Self { method, uri, manifests: manifests.map(|manifest| Template::of(&manifest)).collect() })
    }

    pub fn next_body(&self) -> Bytes {
        let workload = || Some(self.next_workload());
        match self.method {
            Method::Health => framed(&HealthCheckRequest::default()),
            Method::Score | Method::Spread | Method::Volume | Method::Claim => {
                framed(&ScoreRequest { workload: workload(), limit: LIMIT, ..Default::default() })
            }
            Method::Filter => framed(&FilterRequest { workload: workload(), limit: LIMIT, ..Default::default() }),
            Method::Explain => framed(&ExplainRequest { workload: workload(), ..Default::default() }),
            Method::Forecast => framed(&ForecastRequest { workload: workload(), ..Default::default() }),
        }
    }

    fn next_workload(&self) -> Workload {
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let manifest = self.manifests[serial % VARIANTS].fill(serial);
        Workload { source: Some(Source::Manifest(manifest)), ..Default::default() }
    }
}

fn manifest(method: Method, index: usize) -> Option<Value> {
    let pod = numbered(gpu_pod(index, 1));
    Some(match method {
        Method::Health => return None,
        Method::Score => pod,
        Method::Spread => with_spread(pod),
        Method::Volume => with_volume_claim(pod, index),
        Method::Claim => with_device_claim(pod, index),
        Method::Filter if !index.is_multiple_of(3) => pod,
        Method::Filter | Method::Explain => numbered(unschedulable_pod(index)),
        Method::Forecast => in_queue(job(pod, 4), 0),
    })
}

/// Puts the place for a serial number in the pod's name and its memory request.
fn numbered(mut pod: Value) -> Value {
    pod["metadata"]["name"] = format!("query-{SERIAL}").into();
    // This asks for four gigabytes, and as many bytes more as the serial number.
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = format!("4{SERIAL}").into();
    pod
}

fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(PREFIX_BYTES + length);
    body.put_u8(0);
    body.put_u32(length as u32);
    message.encode(&mut body).expect("a vector grows");
    body.into()
}
