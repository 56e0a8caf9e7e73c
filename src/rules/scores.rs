use std::cmp::Reverse;

use crate::index::{NodeSet, Site, intersection};

pub const MAX_SCORE: i64 = 100;

/// One plugin's scores, from 0 to 100.
pub enum Scores<'a> {
    /// The feasible nodes in groups of one score, best first. Ranking can pass over a group at a time.
    Tiers(Vec<(i64, NodeSet)>),
    /// Asked only of nodes that can still win.
    PerNode(Box<dyn Fn(Site<'_>) -> i64 + 'a>),
}

impl<'a> Scores<'a> {
    pub fn per_node(score: impl Fn(Site<'_>) -> i64 + 'a) -> Self {
        Self::PerNode(Box::new(score))
    }

    pub fn of(&self, node: Site<'_>) -> i64 {
        match self {
            Self::PerNode(score) => score(node),
            Self::Tiers(tiers) => {
                tiers.iter().find(|(_, tier)| tier.contains(node.slot)).map_or(0, |(score, _)| *score)
            }
        }
    }
}

/// Raw scores that are sums over sets of nodes, kept as the few distinct sums and who has each.
pub struct Tally(Vec<(i64, NodeSet)>);

impl Tally {
    pub fn new(feasible: &NodeSet) -> Self {
        Self(vec![(0, feasible.clone())])
    }

    pub fn add(&mut self, nodes: &NodeSet, amount: i64) {
        let mut raised = Vec::new();
        for (sum, tier) in self.0.iter_mut().filter(|(_, tier)| !tier.is_disjoint(nodes)) {
            raised.push((sum.saturating_add(amount), intersection(tier, nodes)));
            tier.difference_with(nodes);
        }
        self.0.append(&mut raised);
        self.tidy();
    }

    fn tidy(&mut self) {
        self.0.retain(|(_, tier)| !tier.is_clear());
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
