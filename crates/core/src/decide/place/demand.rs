//! Counting arguments: what the rest of a job needs, against the most that nodes could hold.

use itertools::Itertools;

use super::domains::{by_path, split};
use super::gang::Gang;
use super::locality::Group;
use super::member::{Member, reaches};
use super::plan::Plan;
use super::room::Room;
use crate::cancellation::Cancelled;
use crate::decide::Pipeline;
use crate::index::{LabelIndex, Namespaces, NodeSet, Slot, Snapshot};
use crate::model::{Plugin, PodTerm};
use crate::rules::Cause;

/// Pods that are yet to be placed. No placement exists on nodes that do not meet it.
pub struct Demand<'a> {
    /// Those whose pods it counts.
    pub sets: Vec<usize>,
    pub pods: u64,
    pub room: Room<'a>,
    /// Keys of which the pods must all be in one domain.
    together: Vec<&'a LabelIndex>,
}

impl Demand<'_> {
    pub fn is_met_on(&self, nodes: &[Slot]) -> bool {
        let holds = |nodes: &[Slot]| self.room.total(nodes.iter().copied()) >= self.pods;
        holds(nodes) && self.together.iter().all(|level| split(nodes, level).0.iter().any(|nodes| holds(nodes)))
    }
}

/// One for each of `sets` that is short of `goals`, in order; then one for each size of pod that sets compete for.
pub fn demands<'a>(
    gang: &Gang<'a>,
    plan: &mut Plan,
    sets: &[usize],
    goals: &[u32],
) -> Result<Vec<Demand<'a>>, Cancelled> {
    let unfinished = (0..goals.len()).filter(|&set| plan.placed[set] < goals[set]).collect_vec();
    let mut demands = Vec::new();
    for &set in sets.iter().filter(|set| unfinished.contains(set)) {
        let (member, confines) = (&gang.members[set], plan.confines(gang, gang.group_of(set)));
        let others = unfinished.iter().filter(|&&other| other != set).map(|&other| &gang.members[other]);
        let may_gain_company = others.clone().any(|other| member.may_follow(other));
        let may_even_out = !member.spread.is_empty() || others.clone().any(|other| member.spreads_with(other));
        let room = plan.judge(gang, set, &confines, |it| most_room(it, member, may_gain_company, may_even_out))?;
        let is_alone = !may_gain_company && !has_company(member, plan.cluster(gang)?);
        let together = if is_alone { member.self_affinity_keys.clone() } else { Vec::new() };
        demands.push(Demand { sets: vec![set], pods: (goals[set] - plan.placed[set]).into(), room, together });
    }
    let sizes = demands.iter().map(|it| it.sets[0]).unique_by(|&set| &gang.members[set].pod_info.shared.requests);
    let pooled: Vec<_> = sizes.map(|set| pooled(gang, plan, set, &demands)).try_collect()?;
    demands.extend(pooled.into_iter().flatten());
    Ok(demands)
}

fn most_room<'a>(pipeline: &Pipeline<'_>, member: &Member<'a>, may_gain_company: bool, may_even_out: bool) -> Room<'a> {
    // A StatefulSet's later pods may have claims that are bound elsewhere than this one's.
    let has_own_volumes = !member.set.stateful_claims.is_empty();
    if !(may_gain_company || may_even_out || has_own_volumes) {
        return Room::now(pipeline, member);
    }
    Room::at_best(pipeline, member, |cause| match cause {
        Cause::PodAffinity => may_gain_company,
        Cause::Skew => may_even_out,
        Cause::VolumeLimit => has_own_volumes,
        _ => has_own_volumes && matches!(cause.plugin(), Plugin::VolumeBinding | Plugin::VolumeZone),
    })
}

/// Whether the cluster may hold a pod that the set's required affinity asks for.
pub fn has_company(member: &Member<'_>, cluster: &Snapshot) -> bool {
    let selector = member.spec().affinity.pod_affinity.required.first().and_then(|term| term.label_selector.as_ref());
    selector.is_some_and(|selector| {
        cluster.label_groups.matching(Namespaces::Any, selector.requirements()).next().is_some()
    })
}

/// Each pod at least as large as those of `set` takes the place of one of them: a master, say, that of a worker.
fn pooled<'a>(
    gang: &Gang<'a>,
    plan: &mut Plan,
    set: usize,
    own: &[Demand<'a>],
) -> Result<Option<Demand<'a>>, Cancelled> {
    let (smallest, member_of) = (&gang.members[set], |demand: &Demand<'_>| &gang.members[demand.sets[0]]);
    let is_as_large = |other: &Member<'_>| {
        let (claims, requests) = (&smallest.spec().resource_claims, &smallest.pod_info.shared.requests);
        other.is_scheduled_like(smallest)
            && (claims.is_empty() || *claims == other.spec().resource_claims)
            && requests.iter().all(|(name, &amount)| other.pod_info.shared.requests.of(name) >= amount)
    };
    let rivals = own.iter().filter(|demand| is_as_large(member_of(demand))).collect_vec();
    if rivals.len() < 2 {
        return Ok(None);
    }
    let nodes = reach(gang, rivals.iter().copied());
    let room = plan.judge(gang, set, &nodes, |pipeline| {
        let members = || rivals.iter().map(|demand| member_of(demand));
        let binds_all = |term: &PodTerm| {
            members().all(|it| {
                it.exclusive.iter().any(|(own, _)| own == term)
                    && reaches(term, &smallest.set.pod, &it.set.pod, &pipeline.cycle.cluster.catalog)
            })
        };
        let exclusive = smallest.exclusive.iter().filter(|(term, _)| binds_all(term)).map(|(_, key)| *key).collect();
        let mut ports = smallest.spec().host_ports();
        let share_a_port = pipeline.filters.iter().any(|(plugin, _)| *plugin == Plugin::NodePorts)
            && ports.any(|port| members().all(|it| it.pod_info.shared.host_ports.contains(&port)));
        Room::counted(nodes.clone(), pipeline, share_a_port, exclusive)
    })?;
    let (sets, pods) = (rivals.iter().map(|it| it.sets[0]).collect(), rivals.iter().map(|it| it.pods).sum());
    Ok(Some(Demand { sets, pods, room, together: Vec::new() }))
}

/// The nodes that are of use to any of the demands.
pub fn reach<'d>(gang: &Gang<'_>, demands: impl IntoIterator<Item = &'d Demand<'d>>) -> NodeSet {
    let mut nodes = gang.nodes.none();
    demands.into_iter().for_each(|demand| nodes.union_with(&demand.room.nodes));
    nodes
}

/// False proves that the pods cannot all be placed.
pub fn may_be_met(gang: &Gang<'_>, demands: &[Demand<'_>]) -> bool {
    let in_one_domain = |group: &Group<'_>| {
        let own = demands.iter().filter(|it| it.sets.iter().all(|set| group.sets.contains(set))).collect_vec();
        let domains = by_path(reach(gang, own.iter().copied()).ones().collect(), group.required_levels());
        own.is_empty() || domains.iter().any(|nodes| own.iter().all(|demand| demand.is_met_on(nodes)))
    };
    demands.iter().all(|demand| demand.is_met_on(&demand.room.nodes.ones().collect_vec()))
        && gang.groups.iter().filter(|group| group.required_depth > 0).all(in_one_domain)
}
