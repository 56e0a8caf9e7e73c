//! Which service answers which method, on each listener.

use std::num::NonZero;
use std::sync::Arc;

use futures::FutureExt;
use tonic::Status;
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

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// The services of the main listener.
pub fn main(services: Arc<Services>, mut health: HealthServer<impl Health>) -> anyhow::Result<impl Handler> {
    let reflection_builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut reflection = reflection_builder().build_v1()?;
    let mut alpha_reflection = reflection_builder().build_v1alpha()?;
    let mut placement = PlacementServiceServer::from_arc(services.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    let mut cluster = ClusterServiceServer::from_arc(services.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);

    Ok(service_fn(move |request: Request| {
        let method = Method::of(&request);
        match method.service() {
            _ if method == Method::SCORE => {
                let services = services.clone();
                shortcut::call(request, |request| async move { services.score(request).await }, placement.clone())
                    .boxed()
            }
            _ if method == Method::FILTER => {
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
pub fn expander(engine: Arc<Engine>) -> impl Handler {
    ExpanderServer::new(Expander { engine, workers: Workers::new(NonZero::<usize>::MIN) })
        .max_decoding_message_size(expander::MAX_REQUEST_BYTES)
}
