//! The watchers, the probe and the mirror together, against a scripted API server on a paused clock.

mod server;

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use landfall_core::model::{Catalog, Kind, KindState, Warning};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::server::{Fault, ScriptedServer};
use crate::store::{Reader, Revision, STALE_AFTER, Writer};

/// A replica that watches a scripted server.
struct Replica {
    reader: Reader,
    source: JoinHandle<anyhow::Error>,
}

impl Replica {
    fn start(server: &ScriptedServer) -> Self {
        let mut writer = Writer::default();
        let reader = writer.reader().clone();
        let server = server.clone();
        let source = tokio::spawn(async move { super::follow(server, &mut writer).await.unwrap_err() });
        Self { reader, source }
    }

    /// Starts a replica, which must be ready within a second.
    async fn ready(server: &ScriptedServer) -> Self {
        let replica = Self::start(server);
        wait(1).await;
        assert!(replica.reader.current().is_some(), "the first snapshot is not in");
        replica
    }

    fn revision(&self) -> Arc<Revision> {
        self.reader.current().unwrap()
    }

    fn catalog(&self) -> Catalog {
        self.revision().snapshot.catalog.clone()
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        self.catalog().objects(kind).map(|object| object.key().name.to_string()).sorted().collect()
    }

    fn state(&self, kind: Kind) -> KindState {
        self.catalog().state(kind)
    }

    /// The warnings on an answer that depends on this kind.
    fn warnings(&self, kind: Kind) -> String {
        Warning::of_missing_kinds(&self.catalog(), &[kind]).map(|warning| warning.message).join("\n")
    }

    fn is_stale(&self) -> bool {
        self.reader.age() > STALE_AFTER
    }

    async fn assert_stays_fresh(&self, seconds: u64) {
        for second in 0..seconds {
            wait(1).await;
            assert!(!self.is_stale(), "stale after {second} s");
        }
    }

    async fn assert_equals_a_fresh_read(&self, server: &ScriptedServer) {
        let fresh = super::read_once(server.clone()).await.unwrap();
        assert_eq!(self.revision().snapshot.objects().collect_vec(), fresh.objects().collect_vec());
    }
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cluster_stays_fresh_and_changes_arrive_without_another_list() {
    let server = ScriptedServer::new();
    server.add(Kind::Node, "a");
    let replica = Replica::ready(&server).await;
    let position = replica.revision().position;

    replica.assert_stays_fresh(60).await;
    assert_eq!(replica.revision().position, position);

    server.add(Kind::Node, "b");
    server.delete(Kind::Node, "a");
    server.add(Kind::Pod, "p");
    replica.assert_stays_fresh(30).await;
    assert_eq!(replica.names(Kind::Node), ["b"]);
    assert_eq!(replica.names(Kind::Pod), ["p"]);
    assert_eq!(replica.catalog().cluster_id(), "production");
    // The scripted server counts whole lists by their plural, which two kinds can share.
    let whole = || Kind::watched().filter(|kind| kind.info().only_name().is_none());
    let namesakes = |kind: Kind| whole().filter(|other| other.info().plural == kind.info().plural).count();
    assert!(whole().all(|kind| server.lists_of(kind) == namesakes(kind)));
}

#[tokio::test(start_paused = true)]
async fn each_way_of_having_no_objects_is_a_state_of_its_own() {
    let server = ScriptedServer::new();
    server.serve(Kind::ResourceSlice, &[]);
    server.serve(Kind::ResourceClaim, &["resource.k8s.io/v1alpha3"]);
    server.fail(Kind::Service, Fault::Status(403));
    // Nobody grants a permission for a CRD that is not installed.
    server.serve(Kind::RuntimeClass, &[]);
    server.fail(Kind::RuntimeClass, Fault::Status(403));
    let replica = Replica::ready(&server).await;

    for (kind, state, warning) in [
        (Kind::LimitRange, KindState::Supplied, None),
        (Kind::ResourceSlice, KindState::NotInstalled, None),
        (Kind::RuntimeClass, KindState::NotInstalled, None),
        (Kind::ResourceClaim, KindState::UnsupportedVersion, Some("only as resource.k8s.io/v1alpha3")),
        (Kind::Service, KindState::Forbidden, Some("may not read services")),
    ] {
        assert_eq!(replica.state(kind), state, "{kind}");
        match warning {
            Some(phrase) => assert!(replica.warnings(kind).contains(phrase), "{}", replica.warnings(kind)),
            None => assert_eq!(replica.warnings(kind), "", "{kind}"),
        }
    }
    replica.assert_stays_fresh(60).await;
    replica.assert_equals_a_fresh_read(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_kind_is_followed_as_it_is_installed_changes_version_and_is_removed() {
    let server = ScriptedServer::new();
    server.serve(Kind::DeviceClass, &[]);
    server.add(Kind::DeviceClass, "gpu");
    let replica = Replica::ready(&server).await;

    for (versions, state, names) in [
        (&["resource.k8s.io/v1beta1", "resource.k8s.io/v1beta2"][..], KindState::Supplied, &["gpu"][..]),
        (&["resource.k8s.io/v1"], KindState::Supplied, &["gpu"]),
        (&["resource.k8s.io/v2"], KindState::UnsupportedVersion, &[]),
        (&[], KindState::NotInstalled, &[]),
    ] {
        server.serve(Kind::DeviceClass, versions);
        wait(30).await;
        assert_eq!(replica.state(Kind::DeviceClass), state, "{versions:?}");
        assert_eq!(replica.names(Kind::DeviceClass), names, "{versions:?}");
        assert!(!replica.is_stale());
    }
}

#[tokio::test(start_paused = true)]
async fn a_passing_refusal_costs_no_objects_and_a_lasting_one_is_believed() {
    let server = ScriptedServer::new();
    server.add(Kind::Service, "web");
    let replica = Replica::ready(&server).await;
    let position = replica.revision().position;

    server.fail(Kind::Service, Fault::Status(403));
    wait(6).await;
    server.mend(Kind::Service);
    wait(30).await;
    assert_eq!(replica.revision().position, position);

    // A kind that can be listed but not watched is no better than one that cannot be listed.
    server.fail(Kind::Service, Fault::WatchStatus(403));
    wait(30).await;
    assert_eq!(replica.state(Kind::Service), KindState::Forbidden);
    assert_eq!(replica.catalog().count(Kind::Service), 0);

    server.mend(Kind::Service);
    wait(11).await;
    assert_eq!(replica.names(Kind::Service), ["web"]);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_never_answers_holds_up_neither_readiness_nor_a_command() {
    for fault in [Fault::Status(500), Fault::SlowList(Duration::from_secs(3600))] {
        let server = ScriptedServer::new();
        server.add(Kind::Job, "train");
        server.fail(Kind::Job, fault);

        let replica = Replica::start(&server);
        wait(11).await;
        assert_eq!(replica.state(Kind::Job), KindState::Unavailable);
        assert!(replica.warnings(Kind::Job).contains("fails to give the source jobs"));
        replica.assert_stays_fresh(30).await;
        tokio::time::timeout(Duration::from_secs(11), replica.assert_equals_a_fresh_read(&server)).await.unwrap();

        server.mend(Kind::Job);
        wait(70).await;
        assert_eq!(replica.state(Kind::Job), KindState::Supplied);
        assert_eq!(replica.names(Kind::Job), ["train"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_starts_to_fail_keeps_its_objects_and_draws_a_warning() {
    let server = ScriptedServer::new();
    server.add(Kind::Job, "train");
    let replica = Replica::ready(&server).await;

    server.fail(Kind::Job, Fault::Status(500));
    replica.assert_stays_fresh(60).await;
    assert_eq!(replica.state(Kind::Job), KindState::Unavailable);
    assert_eq!(replica.names(Kind::Job), ["train"]);

    server.mend(Kind::Job);
    wait(10).await;
    assert_eq!(replica.state(Kind::Job), KindState::Supplied);
}

#[tokio::test(start_paused = true)]
async fn wrong_credentials_or_a_forbidden_required_kind_are_fatal_at_the_start() {
    let unauthorized = ScriptedServer::new();
    unauthorized.state().outage = Some(401);
    let forbidden = ScriptedServer::new();
    forbidden.fail(Kind::Pod, Fault::Status(403));

    for (server, phrase) in [(unauthorized, "credentials"), (forbidden, r#"resources: ["pods"]"#)] {
        let source = Replica::start(&server).source;
        let error = tokio::time::timeout(Duration::from_secs(10), source).await.unwrap().unwrap();
        assert!(error.to_string().contains(phrase), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_first_snapshot_an_outage_only_makes_it_stale() {
    for code in [401, 500] {
        let server = ScriptedServer::new();
        server.add(Kind::Service, "web");
        server.serve(Kind::ResourceSlice, &[]);
        let replica = Replica::ready(&server).await;
        let position = replica.revision().position;
        wait(30).await;

        server.state().outage = Some(code);
        wait(120).await;
        assert!(replica.is_stale() && !replica.source.is_finished(), "{code}");

        server.state().outage = None;
        wait(10).await;
        assert!(!replica.is_stale(), "{code}");
        assert_eq!(replica.revision().position, position, "{code}");
        assert_eq!(server.lists_of(Kind::Pod), 1, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_required_kind_that_is_forbidden_later_makes_the_snapshot_stale() {
    let server = ScriptedServer::new();
    server.add(Kind::Pod, "p");
    let replica = Replica::ready(&server).await;

    server.fail(Kind::Pod, Fault::Status(403));
    wait(60).await;
    assert!(replica.is_stale() && !replica.source.is_finished());
    assert_eq!(replica.names(Kind::Pod), ["p"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_410_lists_a_kind_again() {
    for (fault, is_listed_again) in [
        (Fault::ErrorEvent(500), false),
        (Fault::ErrorEvent(429), false),
        (Fault::WatchStatus(503), false),
        (Fault::ErrorEvent(410), true),
        (Fault::WatchStatus(410), true),
    ] {
        let server = ScriptedServer::new();
        server.add(Kind::Pod, "old");
        let replica = Replica::ready(&server).await;

        server.fail(Kind::Pod, fault);
        wait(10).await;
        server.delete(Kind::Pod, "old");
        server.add(Kind::Pod, "new");
        server.mend(Kind::Pod);
        wait(10).await;

        assert_eq!(replica.names(Kind::Pod), ["new"]);
        assert_eq!(server.lists_of(Kind::Pod) > 1, is_listed_again);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_is_as_old_as_the_start_of_its_list() {
    let server = ScriptedServer::new();
    server.fail(Kind::Pod, Fault::SlowList(Duration::from_secs(30)));
    let replica = Replica::start(&server);

    // A change from the watch's backlog does not show that the rest of it is in.
    wait(1).await;
    server.add(Kind::Pod, "during-the-list");
    wait(30).await;
    assert_eq!(replica.names(Kind::Pod), ["during-the-list"]);
    assert_eq!(replica.reader.age().as_secs(), 31);

    wait(2).await;
    assert!(!replica.is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_even_if_new_writes_have_passed_the_old_resource_version() {
    let server = ScriptedServer::new();
    server.add(Kind::Node, "kept");
    server.add(Kind::Node, "deleted-after-backup");
    let replica = Replica::ready(&server).await;
    let epoch = replica.revision().position.epoch;

    let backup = server.state().history.clone();
    server.renew_leases(20);
    server.add(Kind::Node, "added-after-backup");
    server.delete(Kind::Node, "deleted-after-backup");
    wait(1).await;

    server.state().outage = Some(503);
    wait(5).await;
    server.state().history = backup;
    server.add(Kind::Pod, "added-after-restore");
    server.renew_leases(100);
    server.fail(Kind::Pod, Fault::SlowList(Duration::from_secs(8)));
    server.state().outage = None;

    // Too little time has passed for the snapshot to be stale by age alone.
    wait(6).await;
    assert!(replica.is_stale());
    assert_eq!(replica.names(Kind::Node), ["added-after-backup", "kept"]);

    wait(10).await;
    assert!(!replica.is_stale());
    assert_ne!(replica.revision().position.epoch, epoch);
    assert_eq!(replica.names(Kind::Node), ["deleted-after-backup", "kept"]);
    replica.assert_equals_a_fresh_read(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_winds_the_resource_version_back_is_noticed() {
    let server = ScriptedServer::new();
    let backup = server.state().history.clone();
    server.add(Kind::Node, "added-after-backup");
    let replica = Replica::ready(&server).await;

    // No watch has delivered a change, so only the resource version can show it.
    server.state().history = backup;
    wait(6).await;
    assert_eq!(replica.catalog().count(Kind::Node), 0);
    replica.assert_equals_a_fresh_read(&server).await;
}

#[tokio::test(start_paused = true)]
async fn another_cluster_at_the_same_address_begins_a_new_epoch() {
    let server = ScriptedServer::new();
    server.add(Kind::Node, "old");
    let replica = Replica::ready(&server).await;
    let epoch = replica.revision().position.epoch;

    server.state().history.clear();
    server.set_cluster_id("staging");
    server.add(Kind::Node, "new");
    server.renew_leases(100);
    wait(6).await;

    assert_ne!(replica.revision().position.epoch, epoch);
    assert_eq!(replica.catalog().cluster_id(), "staging");
    assert_eq!(replica.names(Kind::Node), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn the_version_is_the_one_that_the_api_server_emulates() {
    for (binary, emulated_minor, expected) in
        [("v1.34.3", "34", "v1.34.3"), ("v1.34.3", "33", "v1.33"), ("v1.35.1-gke.100", "34+", "v1.34-gke.100")]
    {
        let server = ScriptedServer::new();
        server.state().version = json!({"gitVersion": binary, "emulationMajor": "1", "emulationMinor": emulated_minor});

        let snapshot = super::read_once(server).await.unwrap();
        assert_eq!(snapshot.catalog.info().unwrap().kubernetes_version, expected);
        assert_eq!(snapshot.features().version(), expected.parse().unwrap());
    }
}
