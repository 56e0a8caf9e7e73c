//! The best few of the feasible nodes, without scoring those that cannot be among them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use crate::index::{NodeSet, Slot, Snapshot, intersection};
use crate::model::Plugin;
use crate::rules::{self, Contender, Cycle, MAX_SCORE, Scores};

/// How many nodes are scored together. The bar rises only between heats.
const BATCH: usize = 32;

pub struct Ranked {
    pub node: Slot,
    pub total: i64,
    /// Weighted.
    pub parts: SmallVec<[(Plugin, i64); 8]>,
}

pub struct Ranking<'a> {
    /// Best first, ties by name.
    pub best: Vec<Ranked>,
    pub tied_for_first: usize,
    scorers: Vec<Scorer<'a>>,
    cluster: &'a Snapshot,
}

struct Scorer<'a> {
    plugin: Plugin,
    weight: i64,
    scores: Scores<'a>,
}

impl Ranking<'_> {
    /// For any feasible node.
    pub fn breakdown(&self, node: Slot) -> Ranked {
        self.breakdowns([node]).pop().expect("each node has a breakdown")
    }

    fn breakdowns(&self, nodes: impl IntoIterator<Item = Slot>) -> Vec<Ranked> {
        let contender = |node| Contender { site: self.cluster.resources.site(node), points: 0 };
        let mut contenders: Vec<_> = nodes.into_iter().map(contender).collect();
        let mut all: Vec<_> =
            contenders.iter().map(|it| Ranked { node: it.site.slot, total: 0, parts: SmallVec::new() }).collect();
        for Scorer { plugin, weight, scores } in &self.scorers {
            scores.award(&mut contenders, *weight);
            for (ranked, &Contender { points, .. }) in all.iter_mut().zip(&contenders) {
                ranked.parts.push((*plugin, points - ranked.total));
                ranked.total = points;
            }
        }
        all
    }
}

pub fn rank<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet, limit: usize) -> Ranking<'a> {
    let plugins = cycle.profile.scorers.iter().filter(|_| !feasible.is_clear());
    let scorer = |&(plugin, weight): &(Plugin, i32)| {
        Some(Scorer { plugin, weight: weight.into(), scores: rules::score(plugin, cycle, feasible)? })
    };
    let mut scorers = Vec::with_capacity(cycle.profile.scorers.len());
    scorers.extend(plugins.filter_map(scorer));
    scorers.sort_by_key(|scorer| matches!(scorer.scores, Scores::PerNode(_)));
    let worst_first = BinaryHeap::with_capacity(limit.min(BATCH));
    let mut top_k = TopK { cluster: cycle.cluster, limit, worst_first, top: i64::MIN, tied: 0 };
    descend(&scorers, feasible, 0, &mut top_k);
    let mut ranking = Ranking { best: Vec::new(), tied_for_first: top_k.tied, scorers, cluster: cycle.cluster };
    ranking.best = ranking.breakdowns(top_k.worst_first.into_sorted_vec().iter().map(|&(_, _, node)| node));
    ranking
}

fn ceiling(scorers: &[Scorer<'_>]) -> i64 {
    let best = |scorer: &Scorer<'_>| match &scorer.scores {
        Scores::Tiers(tiers) => tiers.first().map_or(0, |(score, _)| *score),
        Scores::PerNode(_) => MAX_SCORE,
    };
    scorers.iter().map(|scorer| scorer.weight * best(scorer)).sum()
}

/// Splits `nodes`, which all have `earned` so far, by the next scorer's tiers, best tier first.
fn descend(scorers: &[Scorer<'_>], nodes: &NodeSet, earned: i64, top_k: &mut TopK<'_>) {
    let [Scorer { weight, scores: Scores::Tiers(tiers), .. }, rest @ ..] = scorers else {
        return score_each(scorers, nodes, earned, top_k);
    };
    let still_to_earn = ceiling(rest);
    for (score, tier) in tiers {
        let earned = earned + weight * score;
        if earned + still_to_earn < top_k.bar() {
            return;
        }
        if !tier.is_disjoint(nodes) {
            descend(rest, &intersection(nodes, tier), earned, top_k);
        }
    }
}

/// Each scorer sees only the nodes that the ones before have left a chance.
fn score_each(scorers: &[Scorer<'_>], nodes: &NodeSet, earned: i64, top_k: &mut TopK<'_>) {
    let mut contenders = Vec::with_capacity(BATCH);
    for heat in top_k.cluster.resources.sites(nodes).chunks(BATCH) {
        contenders.extend(heat.iter().map(|&site| Contender { site, points: earned }));
        let (bar, mut still_to_earn) = (top_k.bar(), ceiling(scorers));
        for Scorer { weight, scores, .. } in scorers {
            scores.award(&mut contenders, *weight);
            still_to_earn -= weight * MAX_SCORE;
            contenders.retain(|it| it.points + still_to_earn >= bar);
        }
        contenders.drain(..).for_each(|it| top_k.offer(it.site.slot, it.points));
    }
}

struct TopK<'a> {
    cluster: &'a Snapshot,
    limit: usize,
    worst_first: BinaryHeap<(Reverse<i64>, u32, Slot)>,
    top: i64,
    tied: usize,
}

impl TopK<'_> {
    /// No lower total can get in, or tie for first.
    fn bar(&self) -> i64 {
        self.worst_first.peek().filter(|_| self.worst_first.len() >= self.limit).map_or(i64::MIN, |worst| worst.0.0)
    }

    fn offer(&mut self, node: Slot, total: i64) {
        if total < self.bar() {
            return;
        }
        if total >= self.top {
            (self.top, self.tied) = (total, if total > self.top { 1 } else { self.tied + 1 });
        }
        let entry = (Reverse(total), self.cluster.nodes.ordinals()[node], node);
        if self.worst_first.len() < self.limit {
            self.worst_first.push(entry);
        } else if let Some(mut worst) = self.worst_first.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
    }
}
