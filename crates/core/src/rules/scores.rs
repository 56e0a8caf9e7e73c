use std::cmp::Reverse;

use crate::index::{NodeRow, NodeSet, Usage, UsageReader, intersection};

pub const MAX_SCORE: i64 = 100;

/// A node with its points so far.
pub struct Contender<'a> {
    pub site: NodeRow<'a>,
    pub points: i64,
}

type Award<'a> = dyn Fn(&mut [Contender<'_>], i64) + 'a;

/// One plugin's scores, from 0 to 100.
pub enum Scores<'a> {
    /// The feasible nodes in groups of one score, best first. Ranking can pass over a group at a time.
    Tiers(Vec<(i64, NodeSet)>),
    /// Asked only of nodes that can still win, many at a time so that the score is compiled into the loop.
    PerNode(Box<Award<'a>>),
}

impl<'a> Scores<'a> {
    pub fn per_node(score: impl Fn(NodeRow<'_>) -> i64 + 'a) -> Self {
        Self::PerNode(Box::new(move |contenders, weight| {
            contenders.iter_mut().for_each(|it| it.points += weight * score(it.site));
        }))
    }

    /// An inlined `score` is compiled apart for the usual pair of resources, with its loops unrolled.
    pub fn metered<T: Copy + 'a>(usage_reader: UsageReader<'a, T>, score: impl Fn(&[(Usage, T)]) -> i64 + 'a) -> Self {
        match usage_reader {
            UsageReader::Row(usage_reader) => Self::per_node(move |site| score(&usage_reader.read(site))),
            UsageReader::Any(usage_reader) => Self::per_node(move |site| score(&usage_reader.read(site))),
        }
    }

    /// Adds `weight` times its score to each one's points.
    pub fn award(&self, contenders: &mut [Contender<'_>], weight: i64) {
        match self {
            Self::PerNode(award) => award(contenders, weight),
            Self::Tiers(tiers) => contenders.iter_mut().for_each(|it| {
                let tier = tiers.iter().find(|(_, tier)| tier.contains(it.site.slot));
                it.points += weight * tier.map_or(0, |(score, _)| *score);
            }),
        }
    }
}

/// A tally starts with room for these.
const USUAL_TIERS: usize = 4;

/// Raw scores that are sums over sets of nodes, kept as the few distinct sums and who has each.
pub struct Tally(Vec<(i64, NodeSet)>);

impl Tally {
    pub fn new(feasible: &NodeSet) -> Self {
        let mut tiers = Vec::with_capacity(USUAL_TIERS);
        tiers.push((0, feasible.clone()));
        Self(tiers)
    }

    pub fn add(&mut self, nodes: &NodeSet, amount: i64) {
        for at in 0..self.0.len() {
            let (sum, tier) = &mut self.0[at];
            if tier.is_subset(nodes) {
                *sum = sum.saturating_add(amount);
            } else if !tier.is_disjoint(nodes) {
                let raised = (sum.saturating_add(amount), intersection(tier, nodes));
                tier.difference_with(nodes);
                self.0.push(raised);
            }
        }
        self.tidy();
    }

    fn tidy(&mut self) {
        self.0.sort_by_key(|(sum, _)| Reverse(*sum));
        self.0.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                kept.1.union_with(&later.1);
            }
            is_same
        });
    }

    pub fn scored(mut self, score: impl Fn(i64) -> i64) -> Scores<'static> {
        self.0.iter_mut().for_each(|(sum, _)| *sum = score(*sum));
        self.tidy();
        Scores::Tiers(self.0)
    }

    /// The scheduler's default normalisation, as a function of a raw score.
    pub fn share_of_highest(&self) -> impl Fn(i64) -> i64 + use<> {
        let highest = self.0.first().map_or(0, |(sum, _)| *sum);
        move |sum| if highest > 0 { (MAX_SCORE * sum / highest).max(0) } else { 0 }
    }

    pub fn normalised(self) -> Scores<'static> {
        let share = self.share_of_highest();
        self.scored(share)
    }
}
