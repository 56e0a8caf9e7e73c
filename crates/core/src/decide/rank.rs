//! Finds the best few of the feasible nodes, without scoring those that cannot be among them.
//!
//! Plugins that score in tiers split the nodes into groups, which are visited best first. The other plugins then score
//! a group's nodes in small batches. A group or a node is dropped as soon as full marks from the remaining plugins
//! could not bring it into the best few.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use crate::index::{NodeSet, Slot, Snapshot, intersection};
use crate::model::Plugin;
use crate::rules::{self, Cycle, MAX_SCORE, NodeScore, Scores};

/// How many nodes are scored together. The score that a node must reach is read again only between batches.
const BATCH: usize = 32;

/// A node with its final score.
pub struct Ranked {
    pub node: Slot,
    pub total: i64,
    /// Each plugin's score times its weight. They add up to `total`.
    pub parts: SmallVec<[(Plugin, i64); 8]>,
}

/// The outcome of scoring for one pod.
pub struct Ranking<'a> {
    /// The best nodes, from the highest total down. Ties are in order of name.
    pub best: Vec<Ranked>,
    /// How many feasible nodes have the highest total, including any beyond the limit.
    pub tied_for_first: usize,
    scorers: Vec<Scorer<'a>>,
    cluster: &'a Snapshot,
}

/// A score plugin that applies to the pod.
struct Scorer<'a> {
    plugin: Plugin,
    weight: i64,
    scores: Scores<'a>,
}

impl Ranking<'_> {
    /// Scores any feasible node in full, whether or not it is among the best.
    pub fn breakdown(&self, node: Slot) -> Ranked {
        self.breakdowns([node]).pop().expect("each node has a breakdown")
    }

    fn breakdowns(&self, nodes: impl IntoIterator<Item = Slot>) -> Vec<Ranked> {
        let resources = &self.cluster.resources;
        let mut batch: Vec<_> =
            nodes.into_iter().map(|node| NodeScore { node: resources.row(node), total: 0 }).collect();
        let mut breakdowns: Vec<_> =
            batch.iter().map(|entry| Ranked { node: entry.node.slot, total: 0, parts: SmallVec::new() }).collect();

        for scorer in &self.scorers {
            scorer.scores.add_to(&mut batch, scorer.weight);
            for (ranked, entry) in breakdowns.iter_mut().zip(&batch) {
                ranked.parts.push((scorer.plugin, entry.total - ranked.total));
                ranked.total = entry.total;
            }
        }
        breakdowns
    }
}

/// Scores the `feasible` nodes as the scheduler would, and keeps the best `limit` of them.
pub fn rank<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet, limit: usize) -> Ranking<'a> {
    let scorers = prepare_scorers(cycle, feasible);
    let mut top_k = TopK::new(cycle.cluster, limit);
    score_by_tiers(&scorers, feasible, 0, &mut top_k);

    let mut ranking =
        Ranking { best: Vec::new(), tied_for_first: top_k.tied_for_first, scorers, cluster: cycle.cluster };
    let best_first = top_k.worst_first.into_sorted_vec();
    ranking.best = ranking.breakdowns(best_first.iter().map(|entry| entry.node));
    ranking
}

/// Prepares the profile's score plugins, and puts those that score in tiers first.
fn prepare_scorers<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Vec<Scorer<'a>> {
    if feasible.is_clear() {
        return Vec::new();
    }
    let mut scorers = Vec::with_capacity(cycle.profile.scorers.len());
    for &(plugin, weight) in &cycle.profile.scorers {
        if let Some(scores) = rules::score(plugin, cycle, feasible) {
            scorers.push(Scorer { plugin, weight: weight.into(), scores });
        }
    }
    scorers.sort_by_key(|scorer| matches!(scorer.scores, Scores::PerNode(_)));
    scorers
}

/// The most that these plugins together can add to a node's total.
fn highest_possible(scorers: &[Scorer<'_>]) -> i64 {
    let highest_score = |scorer: &Scorer<'_>| match &scorer.scores {
        Scores::Tiers(tiers) => tiers.first().map_or(0, |tier| tier.score),
        Scores::PerNode(_) => MAX_SCORE,
    };
    scorers.iter().map(|scorer| scorer.weight * highest_score(scorer)).sum()
}

/// Splits `nodes`, which have all `earned` the same so far, by the next plugin's tiers, and visits the best tier first.
fn score_by_tiers(scorers: &[Scorer<'_>], nodes: &NodeSet, earned: i64, top_k: &mut TopK<'_>) {
    let [Scorer { weight, scores: Scores::Tiers(tiers), .. }, later_scorers @ ..] = scorers else {
        score_in_batches(scorers, nodes, earned, top_k);
        return;
    };

    let still_possible = highest_possible(later_scorers);
    for tier in tiers {
        let earned = earned + weight * tier.score;
        if earned + still_possible < top_k.threshold() {
            return;
        }
        if !tier.nodes.is_disjoint(nodes) {
            score_by_tiers(later_scorers, &intersection(nodes, &tier.nodes), earned, top_k);
        }
    }
}

/// Applies the plugins that score node by node. Each sees only the nodes that can still reach the threshold.
fn score_in_batches(scorers: &[Scorer<'_>], nodes: &NodeSet, earned: i64, top_k: &mut TopK<'_>) {
    let mut batch = Vec::with_capacity(BATCH);
    for rows in top_k.cluster.resources.rows(nodes).chunks(BATCH) {
        batch.extend(rows.iter().map(|&node| NodeScore { node, total: earned }));

        let threshold = top_k.threshold();
        let mut still_possible = highest_possible(scorers);
        for scorer in scorers {
            scorer.scores.add_to(&mut batch, scorer.weight);
            still_possible -= scorer.weight * MAX_SCORE;
            keep_at_least(&mut batch, threshold.saturating_sub(still_possible));
        }

        for entry in batch.drain(..) {
            top_k.offer(entry.node.slot, entry.total);
        }
    }
}

/// Drops the nodes whose total is below `lowest`. Unlike `Vec::retain` it has no branch, which would be hard to predict.
fn keep_at_least(batch: &mut Vec<NodeScore<'_>>, lowest: i64) {
    let mut kept = 0;
    for position in 0..batch.len() {
        let entry = batch[position];
        batch[kept] = entry;
        kept += usize::from(entry.total >= lowest);
    }
    batch.truncate(kept);
}

/// The best `limit` nodes seen so far.
struct TopK<'a> {
    cluster: &'a Snapshot,
    limit: usize,
    worst_first: BinaryHeap<TopEntry>,
    highest_total: i64,
    tied_for_first: usize,
}

/// A better node sorts lower: by the higher total, and then by the earlier name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TopEntry {
    total: Reverse<i64>,
    name_ordinal: u32,
    node: Slot,
}

impl<'a> TopK<'a> {
    fn new(cluster: &'a Snapshot, limit: usize) -> Self {
        let worst_first = BinaryHeap::with_capacity(limit.min(BATCH));
        Self { cluster, limit, worst_first, highest_total: i64::MIN, tied_for_first: 0 }
    }

    /// A node with a lower total than this can neither be among the best nor tie for first.
    fn threshold(&self) -> i64 {
        match self.worst_first.peek() {
            Some(&TopEntry { total: Reverse(total), .. }) if self.worst_first.len() >= self.limit => total,
            _ => i64::MIN,
        }
    }

    /// Keeps the node if it is among the best so far.
    fn offer(&mut self, node: Slot, total: i64) {
        if total < self.threshold() {
            return;
        }

        match total.cmp(&self.highest_total) {
            Ordering::Greater => {
                self.highest_total = total;
                self.tied_for_first = 1;
            }
            Ordering::Equal => self.tied_for_first += 1,
            Ordering::Less => {}
        }

        let entry = TopEntry { total: Reverse(total), name_ordinal: self.cluster.nodes.ordinals()[node], node };
        if self.worst_first.len() < self.limit {
            self.worst_first.push(entry);
        } else if let Some(mut worst) = self.worst_first.peek_mut()
            && entry < *worst
        {
            *worst = entry;
        }
    }
}
