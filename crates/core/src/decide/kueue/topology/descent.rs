//! Chooses domains for a pod set: first at the level that it asks for, and then level by level down to the leaves.

use std::cmp::Reverse;

use itertools::Itertools;

use super::layout::{Layout, Room};
use crate::model::Text;
use crate::model::kueue::PodSetTopology;

/// A topology request, with its levels as positions.
pub struct Ask {
    pub level: usize,
    pub count: u32,
    rule: Rule,
    /// Down to this level, pods are counted in slices. Without slices it is the lowest, and each pod is one.
    slice_level: usize,
    slice_size: u32,
    has_leader: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Required,
    Preferred,
    /// Fills the fullest domains first, to keep the others whole.
    Unconstrained,
}

/// What one domain is given.
#[derive(Clone, Copy)]
pub struct Share {
    pub domain: usize,
    pub pods: u32,
    pub has_leader: bool,
}

pub struct Descent<'a> {
    layout: &'a Layout,
    ask: &'a Ask,
    /// By domain.
    pods: Vec<Room>,
    /// By domain. Below the slice level there are none.
    slices: Vec<Room>,
}

impl Ask {
    pub fn new(request: &PodSetTopology, count: u32, levels: &[Text], has_leader: bool) -> Self {
        let position = |key: &Text| levels.iter().position(|level| level == key);
        let lowest = levels.len() - 1;
        let slice_level = position(&request.pod_set_slice_required_topology);
        let (level, rule) = match (position(&request.required), position(&request.preferred)) {
            (Some(level), _) => (level, Rule::Required),
            (None, Some(level)) => (level, Rule::Preferred),
            (None, None) => (if slice_level.is_some() { 0 } else { lowest }, Rule::Unconstrained),
        };
        let slice_size = if slice_level.is_some() { request.pod_set_slice_size.max(1) } else { 1 };
        Self { level, count, rule, slice_level: slice_level.unwrap_or(lowest), slice_size, has_leader }
    }
}

impl Room {
    fn beside(self, has_leader: bool) -> Option<u32> {
        if has_leader { self.with_leader } else { Some(self.alone) }
    }

    /// The room of some domains together. The leader goes where it costs least.
    fn total(parts: impl Iterator<Item = Self> + Clone) -> Self {
        let alone = parts.clone().map(|part| part.alone).fold(0, u32::saturating_add);
        let least_lost = parts.filter_map(|part| Some(part.alone - part.with_leader?)).min();
        Self { alone, with_leader: least_lost.map(|lost| alone - lost) }
    }
}

impl<'a> Descent<'a> {
    /// `pods` has the room in the leaves, and this adds it up.
    pub fn new(layout: &'a Layout, ask: &'a Ask, mut pods: Vec<Room>) -> Self {
        let mut slices = vec![Room::default(); pods.len()];
        for (position, domain) in layout.domains.iter().enumerate().rev() {
            if !domain.children.is_empty() {
                pods[position] = Room::total(domain.children.iter().map(|&child| pods[child]));
                slices[position] = Room::total(domain.children.iter().map(|&child| slices[child]));
            }
            if domain.values.len() == ask.slice_level + 1 {
                let Room { alone, with_leader } = pods[position];
                slices[position] =
                    Room { alone: alone / ask.slice_size, with_leader: with_leader.map(|room| room / ask.slice_size) };
            }
        }
        Self { layout, ask, pods, slices }
    }

    /// Returns the leaves' shares, or else how many pods would fit.
    pub fn run(&self) -> Result<Vec<Share>, u32> {
        let ask = self.ask;
        if ask.level > ask.slice_level {
            return Err(0);
        }
        let (mut level, mut shares) = self.choose_at(ask.level)?;
        let children_of = |share: &Share| self.layout.domains[share.domain].children.iter().copied();
        while level + 1 < self.layout.levels.len() {
            shares = if level < ask.slice_level {
                self.fill_slices(shares.iter().flat_map(children_of).collect())?
            } else {
                let fill_one =
                    |share: &Share| self.fill(&self.pods, children_of(share).collect(), share.pods, share.has_leader);
                shares.iter().map(fill_one).flatten_ok().try_collect()?
            };
            level += 1;
        }
        Ok(shares)
    }

    /// The tightest domain of this level that holds everything. Failing that, what the rule allows instead.
    fn choose_at(&self, level: usize) -> Result<(usize, Vec<Share>), u32> {
        let ask = self.ask;
        let at_level = (0..self.pods.len()).filter(|&domain| self.layout.domains[domain].values.len() == level + 1);
        let slices_in = |domain: usize| self.slices[domain].beside(ask.has_leader);
        let holding = at_level.clone().filter(|&domain| slices_in(domain) >= Some(ask.count / ask.slice_size));
        let tightest = holding.min_by_key(|&domain| (slices_in(domain), self.pods[domain].beside(ask.has_leader)));

        match (tightest, ask.rule) {
            (Some(domain), _) => Ok((level, self.fill_slices(vec![domain])?)),
            (None, Rule::Required) => {
                Err(at_level.filter_map(slices_in).max().unwrap_or(0).saturating_mul(ask.slice_size))
            }
            (None, Rule::Preferred) if level > 0 => self.choose_at(level - 1),
            (None, _) => Ok((level, self.fill_slices(at_level.collect())?)),
        }
    }

    /// Shares the whole pod set out among these domains, in whole slices.
    fn fill_slices(&self, domains: Vec<usize>) -> Result<Vec<Share>, u32> {
        let size = self.ask.slice_size;
        let shares = self
            .fill(&self.slices, domains, self.ask.count / size, self.ask.has_leader)
            .map_err(|slices| slices * size)?;
        Ok(shares.into_iter().map(|share| Share { pods: share.pods * size, ..share }).collect())
    }

    /// Fills the domains in Kueue's order with `wanted` units of `room`, and ends with the tightest that takes the rest.
    fn fill(
        &self,
        room: &[Room],
        mut domains: Vec<usize>,
        wanted: u32,
        mut needs_leader: bool,
    ) -> Result<Vec<Share>, u32> {
        let is_unconstrained = self.ask.rule == Rule::Unconstrained;
        // Below the slice level no domain has slices, so there the fullest come first whatever the rule.
        domains.sort_by_key(|&domain| {
            let slices = self.slices[domain].alone;
            (is_unconstrained.then_some(slices), Reverse(slices), self.pods[domain].alone, domain)
        });
        if needs_leader {
            let total = Room::total(domains.iter().map(|&domain| room[domain])).alone;
            let leaves_enough = |&domain: &usize| {
                room[domain].with_leader.is_some_and(|left| total - (room[domain].alone - left) >= wanted)
            };
            let position = domains.iter().position(leaves_enough).ok_or(total.min(wanted.saturating_sub(1)))?;
            domains[..=position].rotate_right(1);
        }

        let mut shares = Vec::new();
        let mut left = wanted;
        for (position, &domain) in domains.iter().enumerate() {
            let room_in = |domain: usize| room[domain].beside(needs_leader);
            let own = room_in(domain).unwrap_or(0);
            if own >= left {
                let sufficient = domains[position..].iter().copied().filter(|&other| room_in(other) >= Some(left));
                let last = if is_unconstrained {
                    domain
                } else {
                    sufficient.min_by_key(|&other| room_in(other)).unwrap_or(domain)
                };
                shares.push(Share { domain: last, pods: left, has_leader: needs_leader });
                return Ok(shares);
            }
            shares.push(Share { domain, pods: own, has_leader: needs_leader });
            left -= own;
            needs_leader = false;
        }
        Err(wanted - left)
    }
}
