//! Every gRPC method that is served. A path that is not listed here reaches no service.

/// A row of the table below, or the one value for all unknown paths. The set is bounded, so it can label metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Placement,
    Cluster,
    Health,
    Reflection,
    AlphaReflection,
    Expander,
}

struct MethodInfo {
    path: &'static str,
    service: Service,
    /// Whether the reply is a stream.
    is_stream: bool,
}

const fn unary(service: Service, path: &'static str) -> MethodInfo {
    MethodInfo { path, service, is_stream: false }
}

const fn stream(service: Service, path: &'static str) -> MethodInfo {
    MethodInfo { path, service, is_stream: true }
}

/// A path is found by searching from the top, so the busiest methods come first.
const METHODS: &[MethodInfo] = &[
    unary(Service::Placement, "/landfall.v1.PlacementService/Score"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Filter"),
    unary(Service::Placement, "/landfall.v1.PlacementService/ScoreBatch"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Explain"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Impact"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Place"),
    unary(Service::Placement, "/landfall.v1.PlacementService/PlaceQueue"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Capacity"),
    unary(Service::Placement, "/landfall.v1.PlacementService/PlanScaleUp"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Forecast"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Pending"),
    unary(Service::Placement, "/landfall.v1.PlacementService/PlanRepack"),
    unary(Service::Placement, "/landfall.v1.PlacementService/Gpus"),
    stream(Service::Placement, "/landfall.v1.PlacementService/Watch"),
    stream(Service::Placement, "/landfall.v1.PlacementService/WatchForecast"),
    unary(Service::Cluster, "/landfall.v1.ClusterService/Status"),
    stream(Service::Cluster, "/landfall.v1.ClusterService/Subscribe"),
    unary(Service::Health, "/grpc.health.v1.Health/Check"),
    stream(Service::Health, "/grpc.health.v1.Health/Watch"),
    stream(Service::Reflection, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
    stream(Service::AlphaReflection, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"),
    unary(Service::Expander, "/grpcplugin.Expander/BestOptions"),
];

impl Method {
    /// The number of values: one for each listed method, and one that stands for every other path.
    pub const COUNT: usize = METHODS.len() + 1;

    /// The first method of this name. In a constant, an unknown name fails the build.
    pub const fn named(name: &str) -> Self {
        let mut index = 0;
        while !ends_with_name(METHODS[index].path, name) {
            index += 1;
        }
        Self(index)
    }

    pub fn of<B>(request: &http::Request<B>) -> Self {
        let path = request.uri().path();
        Self(METHODS.iter().position(|method| method.path == path).unwrap_or(METHODS.len()))
    }

    /// A number below [`Self::COUNT`], for tables with a row for each method.
    pub fn index(self) -> usize {
        self.0
    }

    /// The name with its service, as in `landfall.v1.PlacementService/Score`.
    pub fn full_name(self) -> &'static str {
        METHODS.get(self.0).map_or("unknown", |method| &method.path[1..])
    }

    /// The name without its service. Two services have a `Watch`, so the health service's is `HealthWatch`.
    pub fn name(self) -> &'static str {
        match self.service() {
            Some(Service::Health) if self.is_stream() => "HealthWatch",
            _ => self.full_name().rsplit('/').next().unwrap_or_default(),
        }
    }

    pub fn service(self) -> Option<Service> {
        METHODS.get(self.0).map(|method| method.service)
    }

    /// Whether the method says nothing about the cluster, so that anyone may call it.
    pub fn is_public(self) -> bool {
        matches!(self.service(), Some(Service::Health | Service::Reflection | Service::AlphaReflection))
    }

    pub fn is_stream(self) -> bool {
        METHODS.get(self.0).is_some_and(|method| method.is_stream)
    }
}

const fn ends_with_name(path: &str, name: &str) -> bool {
    let (start, end) = path.as_bytes().split_at(path.len() - name.len());
    matches!(start, [.., b'/']) && end.eq_ignore_ascii_case(name.as_bytes())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn every_method_of_the_protos_is_listed() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        let mut checked = 0;
        for file in &files {
            for service in &file.service {
                for rpc in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), rpc.name());
                    let method = Method::of(&http::Request::post(path).body(()).unwrap());
                    assert_eq!(method.name(), rpc.name());
                    assert_eq!(method.is_stream(), rpc.server_streaming());
                    checked += 1;
                }
            }
        }
        assert!(checked > 10);
    }
}
