//! Counting arguments that can prove a job impossible: what the rest of it needs, against the most that nodes could hold.

use itertools::Itertools;

use super::domains::{by_path, split};
use super::gang::Gang;
use super::member::{Member, term_matches};
use super::plan::Plan;
use super::room::{Room, Separation};
use super::topology::TopologyGroup;
use crate::budget::Exhausted;
use crate::decide::Pipeline;
use crate::index::{LabelIndex, Namespaces, NodeSet, Slot, Snapshot};
use crate::model::{Plugin, PodTerm};
use crate::rules::Cause;

/// Pods that are yet to be placed, and the most room that there can be for them.
pub struct Demand<'a> {
    /// The sets whose pods it counts.
    pub sets: Vec<usize>,
    pub pods: u64,
    pub room: Room<'a>,
    /// The topology keys of which the pods must all be in one domain.
    one_domain_keys: Vec<&'a LabelIndex>,
}

impl Demand<'_> {
    /// False proves that the pods cannot all be placed on these nodes.
    pub fn is_met_on(&self, nodes: &[Slot]) -> bool {
        let hold_all = |nodes: &[Slot]| self.room.total(nodes.iter().copied()) >= self.pods;
        let one_domain_holds_all = |key: &&LabelIndex| split(nodes, key).domains.iter().any(|domain| hold_all(domain));
        hold_all(nodes) && self.one_domain_keys.iter().all(one_domain_holds_all)
    }
}

/// One demand for each of `sets` that is short of its goal, in order; then one for each size of pod that they compete for.
pub fn demands<'a>(
    gang: &Gang<'a>,
    plan: &mut Plan,
    sets: &[usize],
    goals: &[u32],
) -> Result<Vec<Demand<'a>>, Exhausted> {
    let unfinished = (0..goals.len()).filter(|&set| plan.placed[set] < goals[set]).collect_vec();
    let mut demands = Vec::new();
    for &set in sets.iter().filter(|set| unfinished.contains(set)) {
        let member = &gang.members[set];
        let others = unfinished.iter().filter(|&&other| other != set).map(|&other| &gang.members[other]);
        let prospects = Prospects {
            may_meet_affinity: others.clone().any(|other| member.has_affinity_to(other)),
            may_even_out: !member.spread_keys.is_empty() || others.clone().any(|other| member.spreads_with(other)),
            may_have_other_volumes: !member.set.stateful_claims.is_empty(),
        };
        let allowed = plan.allowed_nodes(gang, gang.group_of(set));
        let room = plan.with_next_pod(gang, set, &allowed, |pipeline| prospects.most_room(pipeline, member))?;

        let can_follow_only_itself = !prospects.may_meet_affinity && !may_hold_affine_pod(plan.cluster(gang)?, member);
        let one_domain_keys = if can_follow_only_itself { member.self_affinity_keys.clone() } else { Vec::new() };
        demands.push(Demand { sets: vec![set], pods: (goals[set] - plan.placed[set]).into(), room, one_domain_keys });
    }

    let own_sets = demands.iter().map(|demand| demand.sets[0]);
    let one_of_each_size = own_sets.unique_by(|&set| &gang.members[set].pod_info.shared.requests);
    let pooled: Vec<_> = one_of_each_size.map(|set| pooled(gang, plan, set, &demands)).try_collect()?;
    demands.extend(pooled.into_iter().flatten());
    Ok(demands)
}

/// How a node that fails for a set's next pod might pass for a later one.
struct Prospects {
    /// Pods of another set could be the ones that its affinity asks for.
    may_meet_affinity: bool,
    /// Pods placed in other domains could lower the skew.
    may_even_out: bool,
    /// A StatefulSet's later pods may have claims that are bound elsewhere than this one's.
    may_have_other_volumes: bool,
}

impl Prospects {
    fn most_room<'a>(&self, pipeline: &Pipeline<'_>, member: &Member<'a>) -> Room<'a> {
        if !(self.may_meet_affinity || self.may_even_out || self.may_have_other_volumes) {
            return Room::now(pipeline, member);
        }
        Room::at_best(pipeline, member, |cause| match cause {
            Cause::PodAffinity => self.may_meet_affinity,
            Cause::Skew => self.may_even_out,
            Cause::VolumeLimit => self.may_have_other_volumes,
            _ => self.may_have_other_volumes && matches!(cause.plugin(), Plugin::VolumeBinding | Plugin::VolumeZone),
        })
    }
}

/// Whether the cluster may hold a pod that the set's required affinity asks for.
pub fn may_hold_affine_pod(cluster: &Snapshot, member: &Member<'_>) -> bool {
    let first_term = member.spec().affinity.pod_affinity.required.first();
    let Some(selector) = first_term.and_then(|term| term.label_selector.as_ref()) else { return false };
    cluster.label_groups.matching(Namespaces::Any, selector.requirements()).next().is_some()
}

/// Counts together all the pods that are at least as large as those of `set`, if several sets have such pods.
///
/// Each of them takes the room of one pod of `set`: a master, say, that of a worker.
fn pooled<'a>(
    gang: &Gang<'a>,
    plan: &mut Plan,
    set: usize,
    demands_of_sets: &[Demand<'a>],
) -> Result<Option<Demand<'a>>, Exhausted> {
    let smallest = &gang.members[set];
    let member_of = |demand: &Demand<'_>| &gang.members[demand.sets[0]];
    let rivals = demands_of_sets.iter().filter(|demand| is_at_least(member_of(demand), smallest)).collect_vec();
    if rivals.len() < 2 {
        return Ok(None);
    }

    let members = rivals.iter().map(|demand| member_of(demand)).collect_vec();
    let nodes = usable_nodes(gang, rivals.iter().copied());
    let room = plan.with_next_pod(gang, set, &nodes, |pipeline| {
        Room::counted(nodes.clone(), pipeline, common_separation(smallest, &members, pipeline))
    })?;
    Ok(Some(Demand {
        sets: rivals.iter().map(|demand| demand.sets[0]).collect(),
        pods: rivals.iter().map(|demand| demand.pods).sum(),
        room,
        one_domain_keys: Vec::new(),
    }))
}

/// Whether a pod of `member` takes all that one of `smallest` does.
fn is_at_least(member: &Member<'_>, smallest: &Member<'_>) -> bool {
    let claims = &smallest.spec().resource_claims;
    let requests = &member.pod_info.shared.requests;
    member.is_scheduled_like(smallest)
        && (claims.is_empty() || *claims == member.spec().resource_claims)
        && smallest.pod_info.shared.requests.iter().all(|(name, &amount)| requests.of(name) >= amount)
}

/// The host ports and anti-affinity of `smallest` that keep the pods of all `members` apart from each other.
fn common_separation<'a>(smallest: &Member<'a>, members: &[&Member<'a>], pipeline: &Pipeline<'_>) -> Separation<'a> {
    let catalog = &pipeline.cycle.cluster.catalog;
    let separates_all = |term: &PodTerm| {
        members.iter().all(|member| {
            pipeline.cycle.budget.spend(member.exclusive_terms.len()).is_ok()
                && member.exclusive_terms.iter().any(|(own, _)| own == term)
                && term_matches(term, &smallest.set.pod, &member.set.pod, catalog)
        })
    };
    let features = pipeline.cycle.features;
    let is_common = |port| members.iter().all(|member| member.spec().host_ports(features).contains(&port));
    let common_terms = smallest.exclusive_terms.iter().filter(|(term, _)| separates_all(term));
    Separation {
        by_host_port: pipeline.has_filter(Plugin::NodePorts) && smallest.spec().host_ports(features).any(is_common),
        exclusive_keys: common_terms.map(|(_, key)| *key).collect(),
    }
}

/// The nodes that are of use to any of the demands.
pub fn usable_nodes<'d>(gang: &Gang<'_>, demands: impl IntoIterator<Item = &'d Demand<'d>>) -> NodeSet {
    let mut nodes = gang.nodes.none();
    for demand in demands {
        nodes.union_with(&demand.room.nodes);
    }
    nodes
}

/// False proves that the pods cannot all be placed.
pub fn may_be_met(gang: &Gang<'_>, demands: &[Demand<'_>]) -> bool {
    let is_met_on = |demand: &Demand<'_>, nodes: &[Slot]| {
        gang.budget.spend(nodes.len() * (1 + demand.one_domain_keys.len())).is_ok() && demand.is_met_on(nodes)
    };
    let is_met_at_all = |demand: &Demand<'_>| is_met_on(demand, &demand.room.nodes.ones().collect_vec());
    let is_met_in_one_domain = |group: &TopologyGroup<'_>| {
        let own = demands.iter().filter(|demand| demand.sets.iter().all(|set| group.sets.contains(set))).collect_vec();
        let domains = by_path(usable_nodes(gang, own.iter().copied()).ones().collect(), group.required_levels());
        own.is_empty() || domains.iter().any(|nodes| own.iter().all(|demand| is_met_on(demand, nodes)))
    };
    demands.iter().all(is_met_at_all)
        && gang.groups.iter().filter(|group| group.required_depth > 0).all(is_met_in_one_domain)
}
