//! CEL selectors, each evaluated once for each kind of device that it can tell apart.

use cel::{Context, ExecutionError, Program, Value};
use foldhash::HashMap;
use itertools::Itertools;

use super::analysis::Analysis;
use super::cel_library;
use super::claims::Ask;
use crate::index::{DeviceMask, SliceFacts};
use crate::model::{Attribute, Device, DeviceCapacity, Text, WarningKind};
use crate::rules::Notes;

/// In the units of [`Analysis::cost`]: the most for one evaluation, and for all those of one answer.
const MAX_COST: f64 = 1e6;
const TOTAL_COST: f64 = 5e7;
/// What any evaluation costs, in setting up its variables and perhaps compiling a pattern.
const BASE_COST: f64 = 2000.0;

pub struct Selectors<'a> {
    /// For each ask, positions in `compiled`.
    by_ask: Vec<Vec<usize>>,
    compiled: Vec<Selector<'a>>,
    runtime: Runtime<'a>,
}

struct Runtime<'a> {
    context: Context<'static, 'static>,
    cost_left: f64,
    notes: &'a Notes,
}

struct Selector<'a> {
    source: &'a Text,
    /// `None` for an expression that Landfall cannot evaluate.
    program: Option<(Program, Analysis)>,
    by_slice: HashMap<Vec<u128>, Verdicts>,
    by_device: HashMap<View<'a>, Result<bool, Text>>,
    key: Vec<u128>,
}

/// The part of a device that an expression reads.
#[derive(PartialEq, Eq, Hash)]
pub struct View<'a> {
    pub driver: &'a Text,
    pub attributes: Vec<(&'a Text, &'a Attribute)>,
    pub capacity: Vec<(&'a Text, &'a DeviceCapacity)>,
}

#[derive(Clone, Default)]
struct Verdicts {
    matched: DeviceMask,
    failed: DeviceMask,
    failure: Text,
}

impl<'a> Selectors<'a> {
    pub fn new(asks: &[Ask<'a>], notes: &'a Notes) -> Self {
        let sources = asks.iter().flat_map(|ask| ask.selectors.iter().copied()).unique().collect_vec();
        let positions = |ask: &Ask<'a>| {
            ask.selectors.iter().filter_map(|it| sources.iter().position(|source| source == it)).collect()
        };
        let runtime = Runtime { context: cel_library::context(), cost_left: TOTAL_COST, notes };
        let compiled = sources.iter().map(|source| Selector::new(source, &runtime)).collect();
        Self { by_ask: asks.iter().map(positions).collect(), compiled, runtime }
    }

    /// Appends, for each ask, the slice's devices that pass all of its selectors.
    pub fn match_slice(&mut self, facts: &'a SliceFacts, taken: DeviceMask, matches: &mut Vec<DeviceMask>) {
        let every = DeviceMask::MAX.checked_shr(DeviceMask::BITS - facts.devices().len() as u32).unwrap_or(0);
        for selectors in &self.by_ask {
            let mut passing = every;
            for &at in selectors {
                if passing == 0 {
                    break;
                }
                let selector = &mut self.compiled[at];
                let Verdicts { matched, failed, failure } = selector.verdicts(facts, &mut self.runtime);
                if passing & failed & !taken != 0 {
                    let message = format!(
                        "the scheduler may stop with an error: on some devices {:?} fails: {failure}",
                        selector.source
                    );
                    self.runtime.notes.warn(WarningKind::SchedulerError, message);
                }
                passing &= matched;
            }
            matches.push(passing);
        }
    }
}

impl Runtime<'_> {
    fn unsupported(&self, source: &str, why: impl std::fmt::Display) {
        let why = why.to_string();
        let message = format!(
            "the selector {source:?} is assumed to match, as Landfall cannot evaluate it: {}",
            why.lines().next().unwrap_or_default()
        );
        self.notes.warn(WarningKind::NotModelled, message);
    }

    /// An error is one that the scheduler would meet too. Whatever Landfall cannot decide counts as a match.
    fn evaluate(
        &mut self,
        source: &str,
        (program, analysis): &(Program, Analysis),
        view: &View<'_>,
    ) -> Result<bool, Text> {
        self.cost_left -= analysis.cost + BASE_COST;
        if self.cost_left < 0.0 {
            let message = "evaluating device selectors hit its bound; the remaining devices are assumed to match";
            self.notes.warn(WarningKind::SearchBounded, message);
            return Ok(true);
        }
        let mut scope = self.context.new_inner_scope();
        scope.add_variable_from_value("device", cel_library::device(view, &analysis.domains));
        match program.execute(&scope) {
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(_) => Err("the result is not a boolean".into()),
            Err(
                error @ (ExecutionError::NoSuchKey(_)
                | ExecutionError::FunctionError { .. }
                | ExecutionError::DivisionByZero(_)),
            ) => Err(error.to_string().into()),
            Err(error) => {
                self.unsupported(source, error);
                Ok(true)
            }
        }
    }
}

impl<'a> Selector<'a> {
    fn new(source: &'a Text, runtime: &Runtime<'_>) -> Self {
        let program = cel_library::compile(source).and_then(|program| match Analysis::of(program.expression()) {
            Some(analysis) if analysis.cost <= MAX_COST => Ok((program, analysis)),
            _ => Err("it could cost too much, or computes the name of a domain".into()),
        });
        let program = program.inspect_err(|why| runtime.unsupported(source, why)).ok();
        Self { source, program, by_slice: HashMap::default(), by_device: HashMap::default(), key: Vec::new() }
    }

    fn verdicts(&mut self, facts: &'a SliceFacts, runtime: &mut Runtime<'_>) -> Verdicts {
        let Some(program @ (_, analysis)) = &self.program else {
            return Verdicts { matched: DeviceMask::MAX, ..Verdicts::default() };
        };
        self.key.clear();
        self.key.push(facts.outline);
        match &analysis.names {
            Some(names) => self.key.extend(names.iter().map(|name| facts.columns.get(name).copied().unwrap_or(0))),
            None => self.key.extend(facts.columns.iter().map(|(_, column)| *column)),
        }
        if let Some(known) = self.by_slice.get(&self.key) {
            return known.clone();
        }
        let is_read = |name: &Text| {
            analysis.names.as_ref().is_none_or(|names| names.iter().any(|it| it == Device::short_name(name)))
        };
        let mut verdicts = Verdicts::default();
        for (at, device) in facts.devices().iter().enumerate() {
            let view = View {
                driver: &facts.slice.spec.driver,
                attributes: device.attributes.iter().filter(|(name, _)| is_read(name)).collect(),
                capacity: device.capacity.iter().filter(|(name, _)| is_read(name)).collect(),
            };
            match self.by_device.entry(view).or_insert_with_key(|view| runtime.evaluate(self.source, program, view)) {
                Ok(matches) => verdicts.matched |= DeviceMask::from(*matches) << at,
                Err(failure) => (verdicts.failed, verdicts.failure) = (verdicts.failed | 1 << at, failure.clone()),
            }
        }
        self.by_slice.insert(self.key.clone(), verdicts.clone());
        verdicts
    }
}
