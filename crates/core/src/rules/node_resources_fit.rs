use smallvec::SmallVec;

use super::scores::MAX_SCORE;
use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection, Scores, dynamic_resources};
use crate::index::PercentDivisor;
use crate::index::{LANES, NodeSet, Nodes, Resource, Slot, Usage, UsageReader, difference, intersection, lanes};
use crate::model::{FitStrategy, PodInfo, Profile, Text, names};

struct Fit<'a> {
    nodes: &'a Nodes,
    /// Scarce resources first: each one's scan skips the nodes that are already out.
    needs: Vec<Need<'a>>,
}

struct Need<'a> {
    name: Text,
    amount: i64,
    resource: &'a Resource,
    /// Nodes that do not offer the resource are left to DynamicResources.
    may_come_from_devices: bool,
}

fn is_ignored(profile: &Profile, resource: &Text) -> bool {
    let is_in_group = |group: &Text| resource.split('/').next() == Some(group);
    (profile.ignored_resources.contains(resource) || profile.ignored_resource_groups.iter().any(is_in_group))
        && names::is_extended(resource)
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let requested = cycle.requests.iter().filter(|&(name, &amount)| amount > 0 && !is_ignored(cycle.profile, name));
    let requested = requested.map(|(name, amount)| (name.clone(), *amount)).chain([(Text::new_static(names::PODS), 1)]);
    let need = |(name, amount): (Text, i64)| Need {
        amount,
        resource: cycle.cluster.resources.get(&name),
        may_come_from_devices: dynamic_resources::class_behind(cycle, &name).is_some(),
        name,
    };
    let mut needs: Vec<_> = requested.map(need).collect();
    needs.sort_by_key(|need| !names::is_scalar(&need.name));
    Some(Box::new(Fit { nodes: cycle.nodes(), needs }))
}

impl Need<'_> {
    fn lacking(&self, among: &NodeSet) -> NodeSet {
        let mut with_room = among.clone();
        self.resource.retain_with_room(&mut with_room, self.amount);
        let mut lacking = difference(among, &with_room);
        if self.may_come_from_devices {
            self.resource.retain_large_enough(&mut lacking, 1);
        }
        lacking
    }

    fn cause(&self, is_large_enough: bool) -> Cause {
        match is_large_enough {
            _ if self.name == names::PODS => Cause::TooManyPods,
            true => Cause::Taken(self.name.clone()),
            false => Cause::TooSmall(self.name.clone()),
        }
    }

    fn shortfall(&self, node: Slot, nodes: &Nodes) -> Detail {
        let capacity = nodes.get(node).status.capacity.get(&self.name);
        Detail::Shortfall {
            resource: self.name.clone(),
            requested: self.amount,
            used: self.resource.used(node),
            allocatable: self.resource.allocatable.at(node),
            capacity: capacity.map_or(0, |capacity| capacity.amount(&self.name)),
        }
    }
}

impl Filter for Fit<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let rejections = self.needs.iter().flat_map(|need| {
            let lacking = need.lacking(among);
            let mut large_enough = lacking.clone();
            need.resource.retain_large_enough(&mut large_enough, need.amount);
            [(false, difference(&lacking, &large_enough)), (true, intersection(&lacking, &large_enough))].map(
                |(is_large, nodes)| {
                    Rejection::new(need.cause(is_large), nodes, |node| need.shortfall(node, self.nodes))
                },
            )
        });
        rejections.collect()
    }

    fn retain(&self, nodes: &mut NodeSet) {
        for need in &self.needs {
            match need.may_come_from_devices {
                true => nodes.difference_with(&need.lacking(nodes)),
                false => need.resource.retain_with_room(nodes, need.amount),
            }
        }
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let applies = |need: &&Need<'_>| !need.may_come_from_devices || need.resource.allocatable.at(node) > 0;
        let free = self.needs.iter().filter(applies).map(|need| (need, need.resource.free.at(node))).collect();
        Some(Box::new(FitState { node, free }))
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        for Need { amount, resource, may_come_from_devices, .. } in &self.needs {
            for (word, &bits) in nodes.as_slice().iter().enumerate() {
                let (free, allocatable) = (resource.free.values(word), resource.allocatable.values(word));
                for lane in lanes(bits).filter(|&lane| !may_come_from_devices || allocatable[lane] > 0) {
                    let room = &mut room[word * LANES + lane];
                    // Division is slow, and most resources are not the scarcest.
                    if free[lane] < amount.saturating_mul((*room).into()) {
                        *room = (free[lane].max(0) / amount) as u32;
                    }
                }
            }
        }
    }
}

struct FitState<'a> {
    node: Slot,
    free: SmallVec<[(&'a Need<'a>, i64); 4]>,
}

impl FilterState for FitState<'_> {
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        for (need, free) in &mut self.free {
            *free = free.wrapping_sub(pod.shared.requests.of(&need.name).wrapping_mul(sign));
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        let short = self.free.iter().filter(|(need, free)| need.amount > *free);
        causes.extend(short.map(|(need, _)| need.cause(need.amount <= need.resource.allocatable.at(self.node))));
    }
}

/// A configured resource counts in a score unless it is a scalar that the pod does not ask for.
pub fn is_scored(resource: &str, amount: i64) -> bool {
    resource != names::PODS && (amount > 0 || !names::is_scalar(resource))
}

pub fn score<'a>(cycle: &Cycle<'a>) -> Scores<'a> {
    match &cycle.profile.fit_strategy {
        FitStrategy::LeastAllocated => weighted_mean(cycle, |all, taken| Some(all.percent(all.amount() - taken))),
        FitStrategy::MostAllocated => weighted_mean(cycle, |all, taken| Some(all.percent(taken))),
        FitStrategy::RequestedToCapacityRatio(points) => {
            weighted_mean(cycle, |all, taken| Some(along(points, all.percent(taken))).filter(|&score| score != 0))
        }
    }
}

/// `resource_score` is given what a node has and how much of it would be taken. With `None`, its weight does not count.
fn weighted_mean<'a>(
    cycle: &Cycle<'a>,
    resource_score: impl Fn(PercentDivisor, i64) -> Option<i64> + 'a,
) -> Scores<'a> {
    let requests = cycle.pod.spec.scored_requests();
    let weighted = cycle.profile.fit_weights.iter().filter(|(name, _)| is_scored(name, requests.of(name)));
    let usual_weight: i64 = weighted.clone().map(|(_, weight)| weight).sum();
    let usual_most = PercentDivisor::new(usual_weight * MAX_SCORE);
    let rounds_half_up = matches!(cycle.profile.fit_strategy, FitStrategy::RequestedToCapacityRatio(_));
    let parts = weighted.map(|(name, weight)| (name.as_str(), (requests.of(name), *weight)));
    Scores::metered(
        UsageReader::new(&cycle.cluster.resources, parts),
        #[inline(always)]
        move |usage_rows| {
            let (mut sum, mut counted) = (0, 0);
            for &(Usage { allocatable: all, scored, .. }, (amount, weight)) in usage_rows {
                if all.amount() > 0
                    && let Some(score) = resource_score(all, scored.saturating_add(amount).clamp(0, all.amount()))
                {
                    (sum, counted) = (sum + score * weight, counted + weight);
                }
            }
            match counted {
                0 => 0,
                _ if rounds_half_up => (2 * sum + counted) / (2 * counted),
                _ if counted == usual_weight => usual_most.percent(sum),
                _ => sum / counted,
            }
        },
    )
}

/// Straight between the points, and flat beyond them.
fn along(points: &[(i64, i64)], at: i64) -> i64 {
    match points.iter().position(|&(x, _)| at <= x) {
        Some(0) => points[0].1,
        Some(next) => {
            let ((x0, y0), (x1, y1)) = (points[next - 1], points[next]);
            y0 + (y1 - y0) * (at - x0) / (x1 - x0)
        }
        None => points.last().map_or(0, |&(_, y)| y),
    }
}
