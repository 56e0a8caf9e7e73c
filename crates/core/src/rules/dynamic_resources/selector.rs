//! CEL selectors, each evaluated once for each kind of device that it can tell apart.

use cel::{Context, ExecutionError, Program, Value};
use foldhash::HashMap;
use itertools::Itertools;

use super::analysis::Analysis;
use super::cel_library;
use super::claims::Ask;
use crate::index::{DeviceMask, SliceFacts};
use crate::model::{Attribute, Device, DeviceCapacity, Text, WarningKind};
use crate::rules::WarningLog;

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
    /// For each outline of a slice, the positions of the columns that some selector reads.
    read_columns: HashMap<u128, Vec<usize>>,
    /// One for each ask, by the fingerprint of an outline and those columns.
    by_slice: HashMap<u128, Vec<Verdicts>>,
}

struct Runtime<'a> {
    context: Context<'static, 'static>,
    cost_left: f64,
    warning_log: &'a WarningLog,
}

struct Selector<'a> {
    source: &'a Text,
    /// `None` for an expression that Landfall cannot evaluate.
    program: Option<(Program, Analysis)>,

    by_device: HashMap<View<'a>, Result<bool, Text>>,
}

/// The part of a device that an expression reads.
#[derive(PartialEq, Eq, Hash)]
pub struct View<'a> {
    pub driver: &'a Text,
    pub attributes: Vec<(&'a Text, &'a Attribute)>,
    pub capacity: Vec<(&'a Text, &'a DeviceCapacity)>,
}

#[derive(Default)]
struct Verdicts {
    matched: DeviceMask,
    /// Devices on which a selector ends in an error, and the last such error.
    failed: DeviceMask,
    failure: String,
}

impl<'a> Selectors<'a> {
    pub fn new(asks: &[Ask<'a>], warning_log: &'a WarningLog) -> Self {
        let sources = asks.iter().flat_map(|ask| ask.selectors.iter().copied()).unique().collect_vec();
        let positions = |ask: &Ask<'a>| {
            ask.selectors.iter().filter_map(|it| sources.iter().position(|source| source == it)).collect()
        };
        let runtime = Runtime { context: cel_library::context(), cost_left: TOTAL_COST, warning_log };
        let compiled = sources.iter().map(|source| Selector::new(source, &runtime)).collect();
        Self {
            by_ask: asks.iter().map(positions).collect(),
            compiled,
            runtime,
            read_columns: HashMap::default(),
            by_slice: HashMap::default(),
        }
    }

    /// Appends, for each ask, the slice's devices that pass all of its selectors.
    pub fn match_slice(&mut self, facts: &'a SliceFacts, taken: DeviceMask, matches: &mut Vec<DeviceMask>) {
        let Self { by_ask, compiled, runtime, read_columns, by_slice } = self;
        let read = read_columns.entry(facts.outline).or_insert_with(|| {
            facts.columns.keys().positions(|name| compiled.iter().any(|selector| selector.reads(name))).collect()
        });
        let key = read.iter().fold(facts.outline, |key, &at| key.wrapping_add(*facts.columns.value_at(at)));
        let judge = |selectors: &Vec<usize>| Verdicts::of(facts, selectors, compiled, runtime);
        let verdicts = by_slice.entry(key).or_insert_with(|| by_ask.iter().map(judge).collect());
        for Verdicts { matched, failed, failure } in verdicts {
            if *failed & !taken != 0 {
                runtime.warning_log.warn(WarningKind::SchedulerError, failure.as_str());
            }
            matches.push(*matched);
        }
    }
}

impl Verdicts {
    fn of<'a>(
        facts: &'a SliceFacts,
        selectors: &[usize],
        compiled: &mut [Selector<'a>],
        runtime: &mut Runtime<'_>,
    ) -> Self {
        let mut verdicts = Self::default();
        for (at, device) in facts.devices().iter().enumerate() {
            let mut outcomes =
                selectors.iter().map(|&it| compiled[it].matches(&facts.slice.spec.driver, device, runtime));
            match outcomes.find(|outcome| *outcome != Ok(true)) {
                None => verdicts.matched |= 1 << at,
                Some(Err(failure)) => (verdicts.failed, verdicts.failure) = (verdicts.failed | 1 << at, failure),
                Some(Ok(_)) => {}
            }
        }
        verdicts
    }
}

impl Runtime<'_> {
    fn unsupported(&self, source: &str, why: impl std::fmt::Display) {
        let why = why.to_string();
        let message = format!(
            "the selector {source:?} is assumed to match, as Landfall cannot evaluate it: {}",
            why.lines().next().unwrap_or_default()
        );
        self.warning_log.warn(WarningKind::NotModelled, message);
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
            self.warning_log.warn(WarningKind::SearchBounded, message);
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
            _ => Err("it could cost too much, or uses domains other than by name".into()),
        });
        let program = program.inspect_err(|why| runtime.unsupported(source, why)).ok();
        Self { source, program, by_device: HashMap::default() }
    }

    fn reads(&self, name: &str) -> bool {
        let reads = |names: &Vec<Text>| names.iter().any(|it| it == Device::short_name(name));
        self.program.as_ref().is_some_and(|(_, analysis)| analysis.names.as_ref().is_none_or(reads))
    }

    /// The error is a warning's text.
    fn matches(&mut self, driver: &'a Text, device: &'a Device, runtime: &mut Runtime<'_>) -> Result<bool, String> {
        let Some(program) = &self.program else { return Ok(true) };
        let view = View {
            driver,
            attributes: device.attributes.iter().filter(|(name, _)| self.reads(name)).collect(),
            capacity: device.capacity.iter().filter(|(name, _)| self.reads(name)).collect(),
        };
        let outcome =
            self.by_device.entry(view).or_insert_with_key(|view| runtime.evaluate(self.source, program, view));
        outcome.clone().map_err(|failure| {
            format!("the scheduler may stop with an error: on some devices {:?} fails: {failure}", self.source)
        })
    }
}
