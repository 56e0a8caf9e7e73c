//! Every gRPC method that is served. A path that is not listed here reaches no service.

/// A bounded set, so it can label metrics.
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

#[derive(Clone, Copy, PartialEq)]
enum Reply {
    One,
    Stream,
}

const METHODS: &[(&str, Service, Reply)] = &[
    ("/landfall.v1.PlacementService/Score", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Filter", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Explain", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Impact", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Place", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/PlaceQueue", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Capacity", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/PlanScaleUp", Service::Placement, Reply::One),
    ("/landfall.v1.PlacementService/Watch", Service::Placement, Reply::Stream),
    ("/landfall.v1.ClusterService/Status", Service::Cluster, Reply::One),
    ("/landfall.v1.ClusterService/Subscribe", Service::Cluster, Reply::Stream),
    ("/grpc.health.v1.Health/Check", Service::Health, Reply::One),
    ("/grpc.health.v1.Health/Watch", Service::Health, Reply::Stream),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Service::Reflection, Reply::Stream),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Service::AlphaReflection, Reply::Stream),
    ("/grpcplugin.Expander/BestOptions", Service::Expander, Reply::One),
];

impl Method {
    /// The listed methods, and one that stands for every other path.
    pub const COUNT: usize = METHODS.len() + 1;

    /// By their places in the list.
    pub const SCORE: Self = Self(0);
    pub const FILTER: Self = Self(1);
    pub const EXPLAIN: Self = Self(2);
    pub const PLACE: Self = Self(4);

    pub fn of<B>(request: &http::Request<B>) -> Self {
        let path = request.uri().path();
        Self(METHODS.iter().position(|(known, ..)| *known == path).unwrap_or(METHODS.len()))
    }

    pub fn index(self) -> usize {
        self.0
    }

    /// As in `landfall.v1.PlacementService/Score`.
    pub fn full_name(self) -> &'static str {
        METHODS.get(self.0).map_or("unknown", |(path, ..)| &path[1..])
    }

    /// Without the service, except where that is all that tells two apart.
    pub fn name(self) -> &'static str {
        match self.service() {
            Some(Service::Health) if self.is_stream() => "HealthWatch",
            _ => self.full_name().rsplit('/').next().unwrap_or_default(),
        }
    }

    pub fn service(self) -> Option<Service> {
        METHODS.get(self.0).map(|(_, service, _)| *service)
    }

    /// It says nothing about the cluster, so anyone may call it.
    pub fn is_public(self) -> bool {
        matches!(self.service(), Some(Service::Health | Service::Reflection | Service::AlphaReflection))
    }

    pub fn is_stream(self) -> bool {
        METHODS.get(self.0).is_some_and(|(.., reply)| *reply == Reply::Stream)
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_constants_are_the_methods_of_their_names() {
        let names = [Method::SCORE, Method::FILTER, Method::EXPLAIN, Method::PLACE].map(Method::name);
        assert_eq!(names, ["Score", "Filter", "Explain", "Place"]);
    }

    #[test]
    fn every_method_of_the_protos_is_listed() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        let services = files.iter().flat_map(|file| file.service.iter().map(move |it| (file.package(), it)));
        let methods: Vec<_> =
            services.flat_map(|(of, it)| it.method.iter().map(move |rpc| (of, it.name(), rpc))).collect();
        assert!(methods.len() > 10);
        for (package, service, rpc) in methods {
            let request = http::Request::post(format!("/{package}.{service}/{}", rpc.name())).body(()).unwrap();
            let method = Method::of(&request);
            assert_eq!((method.name(), method.is_stream()), (rpc.name(), rpc.server_streaming()));
        }
    }
}
