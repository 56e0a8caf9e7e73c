//! Puts one question to the allocator for many nodes, and loads only one of each group that must answer the same.
//!
//! The index groups the nodes whose devices are alike. Within such a group, a claim for any N devices of a driver depends
//! only on how many are free. Any other claim depends on which are.

use foldhash::HashMap;

use super::allocator::Allocator;
use super::effort::CutShort;
use crate::index::{NodeSet, Slot};
use crate::model::Text;
use crate::rules::Cycle;

/// What a pass over a set of nodes costs is one of the budget's steps for this many words.
const WORDS_PER_STEP: usize = 4;

struct Survey<'s, 'a, T, Q> {
    allocator: &'s mut Allocator<'a>,
    cycle: &'a Cycle<'a>,
    question: Q,
    answers: Vec<(T, NodeSet)>,
}

impl<'a> Allocator<'a> {
    /// Each answer to `question`, with the members of `nodes` that give it. The question is about the loaded node.
    ///
    /// If the call's budget runs out, some nodes are left without an answer.
    pub fn survey<T: PartialEq>(&mut self, nodes: &NodeSet, question: impl FnMut(&mut Self) -> T) -> Vec<(T, NodeSet)> {
        let mut survey = Survey { cycle: self.devices.cycle, allocator: self, question, answers: Vec::new() };
        _ = survey.ask_all(nodes);
        survey.answers
    }
}

impl<'a, T: PartialEq, Q: FnMut(&mut Allocator<'a>) -> T> Survey<'_, 'a, T, Q> {
    fn ask_all(&mut self, nodes: &NodeSet) -> Result<(), CutShort> {
        let mut unasked = nodes.clone();
        let mut left = nodes.count_ones(..);
        for node in nodes.ones() {
            if left == 0 {
                break;
            }
            if !unasked.contains(node) {
                continue;
            }

            if let Some(alike) = self.allocator.devices.nodes_like(node, &unasked) {
                unasked.difference_with(&alike);
                left -= alike.count_ones(..);
                self.ask_alike(node, alike)?;
            } else {
                unasked.remove(node);
                left -= 1;
                let answer = self.ask(node)?;
                self.answers[answer].1.insert(node);
            }
        }
        Ok(())
    }

    /// Asks about one node, and returns the position of its answer.
    fn ask(&mut self, node: Slot) -> Result<usize, CutShort> {
        self.allocator.load(node)?;
        let answer = (self.question)(self.allocator);
        let known = self.answers.iter().position(|(given, _)| *given == answer);
        Ok(known.unwrap_or_else(|| {
            self.answers.push((answer, self.cycle.nodes().none()));
            self.answers.len() - 1
        }))
    }

    fn ask_alike(&mut self, first: Slot, alike: NodeSet) -> Result<(), CutShort> {
        self.allocator.load(first)?;
        match self.allocator.devices.counted_drivers() {
            Some(drivers) => self.ask_by_free_counts(&drivers, alike),
            None => self.ask_by_usage(&alike),
        }
    }

    fn ask_by_free_counts(&mut self, drivers: &[&Text], mut unasked: NodeSet) -> Result<(), CutShort> {
        while let Some(node) = unasked.minimum() {
            self.allocator.pay((1 + drivers.len()) * unasked.as_slice().len() / WORDS_PER_STEP)?;
            let mut as_free = unasked.clone();
            for driver in drivers {
                self.cycle.cluster.devices.alike.retain_as_free_as(node, driver, &mut as_free);
            }
            unasked.difference_with(&as_free);

            let answer = self.ask(node)?;
            self.answers[answer].1.union_with(&as_free);
        }
        Ok(())
    }

    fn ask_by_usage(&mut self, alike: &NodeSet) -> Result<(), CutShort> {
        self.allocator.pay(alike.as_slice().len() / WORDS_PER_STEP + alike.count_ones(..))?;
        let mut answer_by_usage = HashMap::default();
        for node in alike.ones() {
            let usage = self.cycle.cluster.devices.alike.usage(node);
            let answer = match answer_by_usage.get(&usage) {
                Some(&known) => known,
                None => {
                    let answer = self.ask(node)?;
                    answer_by_usage.insert(usage, answer);
                    answer
                }
            };
            self.answers[answer].1.insert(node);
        }
        Ok(())
    }
}
