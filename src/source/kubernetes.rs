//! Keeping the index equal to a cluster's API server, which is only ever read.

mod api;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use futures::future::try_join_all;
use kube::config::{KubeConfigOptions, Kubeconfig};
use landfall_core::index::Snapshot;
use landfall_core::model::{ClusterInfo, Event, Kind, KindState, Object, Text};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::watch::{Listing, Report};
use super::skipped::Skipped;
use crate::store::Writer;

/// Reports that arrive together are published as one revision, up to this many.
const BATCH: usize = 1024;

/// As kubectl finds it: the given file, or else `$KUBECONFIG`, `~/.kube/config` or a pod's own service account.
pub async fn config(path: Option<&std::path::Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    match path {
        Some(path) => {
            let config = async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
            config.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
        }
        None if options.context.is_some() => {
            kube::Config::from_kubeconfig(&options).await.context("cannot use that context")
        }
        None => kube::Config::infer().await.map_err(|error| {
            anyhow::anyhow!("no cluster to ask: give --cluster FILE, --kubeconfig FILE or --demo ({error})")
        }),
    }
}

fn watched_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|&kind| kind != Kind::ClusterInfo)
}

pub async fn read_once(config: &kube::Config) -> anyhow::Result<Snapshot> {
    let (api, mut mirror, mut snapshot) = (api::Api::new(config)?, Mirror::default(), Snapshot::default());
    mirror.version = api.probe().await?;
    let listing = async |kind| watch::list(&api, kind).await.map(|listing| (kind, listing));
    for (kind, listing) in try_join_all(watched_kinds().map(listing)).await? {
        snapshot.extend(mirror.relist(kind, listing, &snapshot));
    }
    snapshot.apply(&mirror.info());
    Ok(snapshot)
}

pub async fn follow(config: &kube::Config, writer: &mut Writer) -> anyhow::Result<()> {
    let (api, (sender, mut receiver), mut tasks) = (api::Api::new(config)?, mpsc::channel(BATCH), JoinSet::new());
    for kind in watched_kinds() {
        tasks.spawn(watch::watch(api.clone(), kind, sender.clone()));
    }
    tasks.spawn(watch::probe(api, sender));
    let (mut mirror, mut reports, mut first) = (Mirror::default(), Vec::new(), Some(Snapshot::default()));
    while receiver.recv_many(&mut reports, BATCH).await > 0 {
        let mut events = Vec::new();
        for (kind, report) in reports.drain(..) {
            match report {
                Report::Fatal(error) => return Err(error),
                Report::Alive(at) => drop(mirror.confirmed.insert(kind, at)),
                Report::Version(version) => mirror.version = version,
                Report::Changed(change) => events.push(mirror.skipped.note(change)),
                Report::Listed(listing) => {
                    // What vanished is found by comparing with the index, which must first have all that came before.
                    mirror.publish(std::mem::take(&mut events), &mut first, writer);
                    if first.is_none() && !listing.objects.is_empty() {
                        writer.count_resync();
                    }
                    let current = writer.reader().current();
                    let known = first.as_ref().or(current.as_ref().map(|it| &it.snapshot));
                    events =
                        mirror.relist(kind, listing, known.expect("a snapshot is being built or has been published"));
                }
            }
        }
        mirror.publish(events, &mut first, writer);
    }
    Ok(())
}

/// What is known of the API server besides its objects.
#[derive(Default)]
struct Mirror {
    version: Text,
    denied: BTreeSet<Kind>,
    skipped: Skipped,
    /// When each kind was last known to be current. The probe reports as `ClusterInfo`.
    confirmed: BTreeMap<Kind, Instant>,
}

impl Mirror {
    /// The events that make the kind's objects in `known` those of the listing.
    fn relist(&mut self, kind: Kind, listing: Listing, known: &Snapshot) -> Vec<Event> {
        self.skipped.forget(kind);
        self.denied.remove(&kind);
        self.denied.extend(listing.is_denied.then_some(kind));
        let mut events: Vec<_> = listing.objects.into_iter().map(|object| self.skipped.note(object)).collect();
        if known.catalog.count(kind) > 0 {
            let listed: foldhash::HashSet<_> = events.iter().map(|event| event.subject().1).collect();
            let vanished = known.catalog.objects(kind).map(Object::key).filter(|key| !listed.contains(key));
            events.extend(vanished.map(|key| Event::Delete(kind, key)));
        }
        events
    }

    fn info(&self) -> Event {
        let mut info = ClusterInfo { kubernetes_version: self.version.clone(), ..ClusterInfo::of_whole_objects() };
        for kind in watched_kinds() {
            let state = if self.denied.contains(&kind) { KindState::Forbidden } else { KindState::Supplied };
            info.add_kind(kind, state, Vec::new());
        }
        Event::apply(self.skipped.added_to(info))
    }

    /// Until every kind has been listed, events go to `first`, which nobody sees.
    fn publish(&self, mut events: Vec<Event>, first: &mut Option<Snapshot>, writer: &mut Writer) {
        events.push(self.info());
        match first {
            Some(snapshot) => snapshot.extend(events),
            None => writer.apply(events),
        }
        if let Some(oldest) = self.confirmed.values().min().filter(|_| self.confirmed.len() == Kind::ALL.len()) {
            writer.confirm(oldest.elapsed());
            if let Some(snapshot) = first.take() {
                writer.start(snapshot);
            }
        }
    }
}
