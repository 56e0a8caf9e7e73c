//! Which service answers which method, on each listener.

use std::sync::Arc;

use futures::FutureExt;
use tonic::Status;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::{Service as _, service_fn};

use super::expander::{self, Expander};
use super::services::Services;
use super::shortcut;
use crate::engine::Engine;
use crate::proto::grpcplugin::expander_server::ExpanderServer;
use crate::proto::placement_service_server::{PlacementService, PlacementServiceServer};
use crate::proto::{self, cluster_service_server::ClusterServiceServer};
use crate::server::layers::{Handler, Request};
use crate::server::method::{Method, Service};
use crate::server::workers::Workers;

/// The limit on a request, both as it is sent and once it is decompressed.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// The same for health checks and reflection, which anyone may call and which no other limit counts.
const MAX_PUBLIC_REQUEST_BYTES: usize = 4 << 10;

/// The services of the main listener.
pub fn main(services: Arc<Services>, health: HealthServer<impl Health>) -> anyhow::Result<impl Handler> {
    let reflection_builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut health = health.accept_compressed(Gzip).max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES);
    let mut reflection =
        reflection_builder().build_v1()?.accept_compressed(Gzip).max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES);
    let mut alpha_reflection = reflection_builder()
        .build_v1alpha()?
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES);
    let mut placement = PlacementServiceServer::from_arc(services.clone())
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let mut cluster = ClusterServiceServer::from_arc(services.clone())
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_REQUEST_BYTES);

    Ok(service_fn(move |request: Request| {
        let method = Method::of(&request);
        match method.service() {
            _ if method == const { Method::named("Score") } => {
                let services = services.clone();
                shortcut::call(request, |request| async move { services.score(request).await }, placement.clone())
                    .boxed()
            }
            _ if method == const { Method::named("Filter") } => {
                let services = services.clone();
                shortcut::call(request, |request| async move { services.filter(request).await }, placement.clone())
                    .boxed()
            }
            Some(Service::Placement) => placement.call(request),
            Some(Service::Cluster) => cluster.call(request),
            Some(Service::Health) => health.call(request),
            Some(Service::Reflection) => reflection.call(request),
            Some(Service::AlphaReflection) => alpha_reflection.call(request),
            Some(Service::Expander) | None => async { Ok(Status::unimplemented("no such method").into_http()) }.boxed(),
        }
    }))
}

/// The autoscaler sends no credentials, so the expander has a listener to itself.
pub fn expander(engine: Arc<Engine>, workers: Workers, is_shadow: bool) -> impl Handler {
    ExpanderServer::new(Expander { engine, workers, is_shadow })
        .accept_compressed(Gzip)
        .max_decoding_message_size(expander::MAX_REQUEST_BYTES)
}
