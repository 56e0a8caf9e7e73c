//! The two forms in which a plugin gives its scores, and a builder for scores that are sums over sets of nodes.

use std::cmp::Reverse;

use crate::index::{NodeRow, NodeSet, intersection};

/// The highest score that a plugin gives, before its weight is applied.
pub const MAX_SCORE: i64 = 100;

/// Most plugins give only a few distinct scores, so [`RawScores`] starts with room for this many tiers.
const USUAL_TIERS: usize = 4;

/// A node that is being scored, with the weighted sum of its scores so far.
#[derive(Clone, Copy)]
pub struct NodeScore<'a> {
    pub node: NodeRow<'a>,
    pub total: i64,
}

/// The nodes to which a plugin gives one score.
pub struct Tier {
    pub score: i64,
    pub nodes: NodeSet,
}

/// Scores a batch of nodes, and adds each score times the given weight to the node's total.
type BatchScorer<'a> = dyn Fn(&mut [NodeScore<'_>], i64) + 'a;

/// One plugin's scores, from 0 to 100.
pub enum Scores<'a> {
    /// The feasible nodes in groups of one score, best first. Ranking can skip a whole group at a time.
    Tiers(Vec<Tier>),
    /// A function that ranking calls only for nodes that can still win. It takes a batch, so that there is no dynamic
    /// call for each node.
    PerNode(Box<BatchScorer<'a>>),
}

impl<'a> Scores<'a> {
    pub fn per_node(score: impl Fn(NodeRow<'_>) -> i64 + 'a) -> Self {
        Self::PerNode(Box::new(move |batch, weight| {
            for entry in batch {
                entry.total += weight * score(entry.node);
            }
        }))
    }

    /// Adds each node's score, times `weight`, to its total.
    pub fn add_to(&self, batch: &mut [NodeScore<'_>], weight: i64) {
        match self {
            Self::PerNode(score_batch) => score_batch(batch, weight),
            Self::Tiers(tiers) => {
                for entry in batch {
                    let tier = tiers.iter().find(|tier| tier.nodes.contains(entry.node.slot));
                    entry.total += weight * tier.map_or(0, |tier| tier.score);
                }
            }
        }
    }
}

/// Scores before normalisation, built by adding amounts to sets of nodes. Nodes with the same sum share a tier, so the
/// work grows with the number of distinct sums and not with the number of nodes.
pub struct RawScores {
    /// The tiers are disjoint, and ordered from the highest score to the lowest.
    tiers: Vec<Tier>,
}

impl RawScores {
    /// Starts every feasible node at 0.
    pub fn new(feasible: &NodeSet) -> Self {
        let mut tiers = Vec::with_capacity(USUAL_TIERS);
        tiers.push(Tier { score: 0, nodes: feasible.clone() });
        Self { tiers }
    }

    /// Adds `amount` to the score of each of `nodes`. A tier that is only partly among them is split in two.
    pub fn add(&mut self, nodes: &NodeSet, amount: i64) {
        for index in 0..self.tiers.len() {
            let tier = &mut self.tiers[index];
            let raised_score = tier.score.saturating_add(amount);
            if tier.nodes.is_subset(nodes) {
                tier.score = raised_score;
            } else if !tier.nodes.is_disjoint(nodes) {
                let raised = Tier { score: raised_score, nodes: intersection(&tier.nodes, nodes) };
                tier.nodes.difference_with(nodes);
                self.tiers.push(raised);
            }
        }
        self.sort_and_merge();
    }

    /// Turns each raw score into a final one with `normalise`.
    pub fn into_scores(mut self, normalise: impl Fn(i64) -> i64) -> Scores<'static> {
        for tier in &mut self.tiers {
            tier.score = normalise(tier.score);
        }
        self.sort_and_merge();
        Scores::Tiers(self.tiers)
    }

    /// Applies the scheduler's default normalisation: each score becomes a percentage of the highest.
    pub fn normalised(self) -> Scores<'static> {
        let highest = self.highest();
        self.into_scores(|raw| percent_of_highest(raw, highest))
    }

    /// Applies the default normalisation in reverse, so that the highest raw score becomes 0.
    pub fn normalised_in_reverse(self) -> Scores<'static> {
        let highest = self.highest();
        self.into_scores(|raw| MAX_SCORE - percent_of_highest(raw, highest))
    }

    fn highest(&self) -> i64 {
        self.tiers.first().map_or(0, |tier| tier.score)
    }

    fn sort_and_merge(&mut self) {
        self.tiers.sort_by_key(|tier| Reverse(tier.score));
        self.tiers.dedup_by(|later, kept| {
            let is_same = later.score == kept.score;
            if is_same {
                kept.nodes.union_with(&later.nodes);
            }
            is_same
        });
    }
}

fn percent_of_highest(raw: i64, highest: i64) -> i64 {
    if highest > 0 { (MAX_SCORE * raw / highest).max(0) } else { 0 }
}
