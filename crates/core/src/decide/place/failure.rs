//! Why a job does not fit: how far it gets, what stops the next pod, and whether waiting can help.

use std::cmp::Reverse;

use itertools::Itertools;

use super::demand::{demands, has_company, reach};
use super::domains::by_path;
use super::gang::Gang;
use super::greedy;
use super::locality::Group;
use super::plan::Plan;
use super::search::{Solution, solve};
use crate::cancellation::Cancelled;
use crate::decide::message::Histogram;
use crate::decide::{Blocker, Diagnosis, Pipeline, Verdict, main_cause};
use crate::index::{NodeSet, Slot, Snapshot, difference};
use crate::model::{ClaimStatus, Event, Plugin, ResourceClaim, Text};

const LISTED_DOMAINS: usize = 5;
const OUTSIDE_DOMAIN: &str = "node(s) were outside the topology domain";

/// What stops the next pod of a set.
pub struct Obstacle {
    pub summary: String,
    /// Commonest first.
    pub reasons: Vec<(String, usize)>,
    pub closest: Option<(Slot, Vec<Blocker>)>,
}

/// One domain, and the pods of each set that it holds.
pub struct DomainUsage {
    /// Each level's key and value, widest first.
    pub path: Vec<(Text, Text)>,
    pub pods: Vec<(usize, u32)>,
}

impl DomainUsage {
    fn new(group: &Group<'_>, depth: usize, node: Slot, pods: impl Fn(usize) -> u32) -> Self {
        let levels = group.keys.iter().zip(&group.levels).take(depth);
        Self {
            path: levels.map_while(|(key, level)| Some((key.clone(), level.value_on(node)?.clone()))).collect(),
            pods: group.sets.iter().map(|&set| (set, pods(set))).collect(),
        }
    }

    /// The domains that a plan uses, at the narrowest level that was asked for.
    pub(super) fn all_in(gang: &Gang<'_>, plan: &Plan) -> Vec<Self> {
        let mut holdings = Vec::new();
        for group in gang.groups.iter().filter(|group| group.preferred_depth > 0) {
            let own = plan.assignments.iter().filter(|it| group.sets.contains(&it.set)).into_group_map_by(|it| it.node);
            for nodes in by_path(own.keys().copied().collect(), &group.levels[..group.preferred_depth]) {
                let here = || nodes.iter().flat_map(|node| &own[node]);
                let pods = |set| here().filter(|it| it.set == set).map(|it| it.count).sum();
                holdings.push(Self::new(group, group.preferred_depth, nodes[0], pods));
            }
        }
        holdings
    }
}

impl Obstacle {
    pub(super) fn to_next_pod(gang: &Gang<'_>, plan: &mut Plan, set: usize) -> Result<Self, Cancelled> {
        let confines = plan.confines(gang, gang.group_of(set));
        let outside = difference(&gang.members[set].admitted.candidates, &confines).count_ones(..);
        plan.judge(gang, set, &confines, |pipeline| obstacle(pipeline, outside))
    }
}

/// As much of the job as fits, bulkiest pods first; and the best domains for each group that none holds.
pub fn best_effort(gang: &Gang<'_>, goals: &[u32]) -> Result<(Plan, Vec<DomainUsage>), Cancelled> {
    let (mut plan, mut holdings) = (Plan::new(gang), Vec::new());
    for group in &gang.groups {
        if group.required_depth == 0 {
            greedy::fill_group(gang, &mut plan, group, gang.nodes.all(), goals)?;
        } else if !greedy::place_group(gang, &mut plan, group, goals)? {
            let mut attempts = Vec::new();
            for nodes in roomiest_domains(gang, &mut plan, group, goals)? {
                let mut attempt = plan.clone();
                greedy::fill_group(gang, &mut attempt, group, &nodes, goals)?;
                let node = nodes.minimum().expect("a domain has a node");
                attempts
                    .push((DomainUsage::new(group, group.required_depth, node, |set| attempt.placed[set]), attempt));
            }
            attempts.sort_by_cached_key(|(holding, _)| Reverse(holding.pods.clone()));
            let (tried, plans): (Vec<_>, Vec<_>) = attempts.into_iter().unzip();
            holdings.extend(tried);
            plan = plans.into_iter().next().unwrap_or(plan);
        }
    }
    // A set may have been waiting for the company of a later one.
    let mut before = vec![0; goals.len()];
    while gang.members.len() > 1 && before != plan.placed {
        before = plan.placed.clone();
        greedy::top_up(gang, &mut plan, goals)?;
    }
    Ok((plan, holdings))
}

fn roomiest_domains(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &Group<'_>,
    goals: &[u32],
) -> Result<Vec<NodeSet>, Cancelled> {
    let demands = demands(gang, plan, &group.sets, goals)?;
    let mut domains = by_path(reach(gang, &demands).ones().collect(), group.required_levels());
    domains.sort_by_cached_key(|nodes| {
        Reverse(demands.iter().map(|it| it.room.total(nodes.iter().copied()).min(it.pods)).collect_vec())
    });
    Ok(domains.into_iter().take(LISTED_DOMAINS).map(|nodes| gang.nodes.set_of(nodes)).collect())
}

fn obstacle(pipeline: &Pipeline<'_>, outside: usize) -> Obstacle {
    let (diagnosis, cycle) = (Diagnosis::new(pipeline), pipeline.cycle);
    let mut histogram = Histogram::of(&diagnosis.reported(), cycle);
    let inside = pipeline.candidates.count_ones(..);
    histogram.add(OUTSIDE_DOMAIN, outside);
    if let Some(refusal) = &pipeline.refusal {
        histogram.add(&refusal.message, inside);
    }
    // A node that is only full is closer than one that the pod can never use.
    let distance = |&node: &Slot| {
        let found = diagnosis.findings.iter().filter(|it| it.nodes.contains(node));
        (found.clone().filter(|it| !it.cause.is_transient()).count(), found.count())
    };
    let closest = cycle.nodes().in_order(&pipeline.candidates).min_by_key(distance);
    Obstacle {
        summary: match (inside, outside) {
            (_, 0) => main_cause(&diagnosis),
            (0, _) => "No candidate has the labels of the required topology.".into(),
            _ => format!("Within the required topology: {}", main_cause(&diagnosis)),
        },
        reasons: histogram.0.into_iter().sorted_by_key(|(_, nodes)| Reverse(*nodes)).collect(),
        closest: closest.map(|node| (node, diagnosis.blockers(node))).filter(|(_, blockers)| !blockers.is_empty()),
    }
}

/// For a job that does not fit now. "Never" has to be proven, of a cluster that every pod has left.
pub fn verdict(gang: &Gang<'_>) -> Result<Verdict, Cancelled> {
    let (mut patient, mut uses_devices) = (gang.clone(), false);
    for (set, member) in patient.members.iter_mut().enumerate() {
        // A StatefulSet's first pods may have volumes from an earlier run, where its last has none.
        let mut at_last_pod = Plan::new(gang);
        at_last_pod.placed[set] = member.min_count().saturating_sub(1);
        let is_pending = at_last_pod.judge(gang, set, gang.nodes.all(), |pipeline| {
            uses_devices |= pipeline.filters.iter().any(|(plugin, _)| *plugin == Plugin::DynamicResources);
            pipeline.refusal.as_ref().is_some_and(|refusal| refusal.is_transient)
        })?;
        // What waits for a volume, or for pods that would have to stay, is given the benefit of the doubt.
        if is_pending {
            member.set.stateful_claims.clear();
            (member.set.pod.spec.volumes, member.set.pod.spec.resource_claims) = Default::default();
        }
        if has_company(member, gang.cluster) {
            (member.set.pod.spec.affinity.pod_affinity.required, member.self_affinity_keys) = Default::default();
        }
    }
    let cluster = &vacated(gang.cluster, uses_devices);
    Ok(match solve(&Gang { cluster, ..patient }, &gang.min_counts())? {
        Solution::Impossible => Verdict::Never,
        _ => Verdict::NotNow,
    })
}

/// Drops whole indexes, where an event for each pod would take a second. Only the catalog still lists the pods.
fn vacated(cluster: &Snapshot, with_devices: bool) -> Snapshot {
    let (pods_by_node, label_groups, terms, links) = Default::default();
    let mut empty = Snapshot {
        resources: cluster.resources.vacated(),
        pods_by_node,
        label_groups,
        terms,
        links,
        ..cluster.clone()
    };
    let held = cluster.catalog.all::<ResourceClaim>().take_while(|_| with_devices);
    empty.extend(held.map(|claim| Event::apply(ResourceClaim { status: ClaimStatus::default(), ..(**claim).clone() })));
    empty
}
