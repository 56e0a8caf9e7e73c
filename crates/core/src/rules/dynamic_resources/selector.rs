//! Finds the devices of a ResourceSlice that pass a request's CEL selectors.
//!
//! Evaluating CEL is slow, so results are cached twice: for whole slices that agree on everything that the selectors
//! read, and for single devices that agree on everything that one selector reads.

use std::fmt::Display;

use cel::{Context, ExecutionError, Program, Value};
use foldhash::HashMap;
use itertools::Itertools;

use super::analysis::Analysis;
use super::candidates::Selection;
use super::cel_device::DeviceView;
use super::cel_library;
use super::claims::RequestOption;
use crate::index::{DeviceMask, SliceFacts};
use crate::model::{Device, Text, WarningKind};
use crate::rules::WarningLog;

/// The most that one evaluation may cost, in the units of [`Analysis::cost`].
const MAX_COST: f64 = 1e6;
/// The most that all the evaluations for one pod may cost together.
const MAX_TOTAL_COST: f64 = 5e7;
/// What any evaluation costs, in setting up its variables and perhaps compiling a pattern.
const BASE_COST: f64 = 2000.0;

/// The selectors of all of a pod's requests.
pub struct Selectors<'a> {
    /// Each distinct expression is compiled once.
    selectors: Vec<CachedSelector<'a>>,
    /// For each option, the positions of its selectors in `selectors`.
    by_option: Vec<Vec<usize>>,
    evaluator: Evaluator<'a>,
    /// For each slice layout, the positions of the value fingerprints that some selector depends on.
    read_by_layout: HashMap<u128, Vec<usize>>,
    /// The result for each option. The key is the sum of a slice's layout fingerprint and those value fingerprints.
    by_slice: HashMap<u128, Vec<SliceMatches>>,
}

/// Which devices of one slice pass all the selectors of one option.
#[derive(Default)]
struct SliceMatches {
    matched: DeviceMask,
    /// The devices on which a selector ends in an error.
    failed: DeviceMask,
    /// The warning for the last such error.
    warning: String,
}

/// One CEL expression, with its results so far.
struct CachedSelector<'a> {
    source: &'a Text,
    /// This is `None` for an expression that Landfall cannot evaluate, which is assumed to match every device.
    compiled: Option<CompiledExpression>,
    by_device: HashMap<DeviceView<'a>, Result<bool, Text>>,
}

struct CompiledExpression {
    program: Program,
    analysis: Analysis,
}

/// Runs expressions, within one budget.
struct Evaluator<'a> {
    context: Context<'static, 'static>,
    cost_left: f64,
    warning_log: &'a WarningLog,
}

impl<'a> Selectors<'a> {
    pub fn new(options: &[RequestOption<'a>], warning_log: &'a WarningLog) -> Self {
        let sources = options.iter().flat_map(|option| option.selectors.iter().copied()).unique().collect_vec();
        let position_of = |wanted: &&Text| sources.iter().position(|source| source == wanted);
        let by_option =
            options.iter().map(|option| option.selectors.iter().filter_map(position_of).collect()).collect();

        let evaluator = Evaluator { context: cel_library::context(), cost_left: MAX_TOTAL_COST, warning_log };
        let selectors = sources.iter().map(|source| CachedSelector::new(source, &evaluator)).collect();
        Self { selectors, by_option, evaluator, read_by_layout: HashMap::default(), by_slice: HashMap::default() }
    }

    /// Appends to `matches`, for each option, the slice's devices that pass all of its selectors.
    pub fn match_slice(&mut self, facts: &'a SliceFacts, taken: DeviceMask, matches: &mut Vec<Selection>) {
        let key = self.cache_key(facts);
        let Self { selectors, by_option, evaluator, by_slice, .. } = self;
        let results = by_slice.entry(key).or_insert_with(|| {
            by_option.iter().map(|positions| SliceMatches::evaluate(facts, positions, selectors, evaluator)).collect()
        });

        for result in results {
            // The scheduler does not evaluate selectors on devices that are taken, so it meets no error there.
            if result.failed & !taken != 0 {
                evaluator.warning_log.warn(WarningKind::SchedulerError, result.warning.as_str());
            }
            matches.push(Selection { matched: result.matched, unsettled: 0 });
        }
    }

    /// A key that is the same for all the slices that the selectors cannot tell apart.
    fn cache_key(&mut self, facts: &SliceFacts) -> u128 {
        let read = self.read_by_layout.entry(facts.layout_fingerprint).or_insert_with(|| {
            let names = facts.value_fingerprints.keys();
            names.positions(|name| self.selectors.iter().any(|selector| selector.reads(name))).collect()
        });
        let fingerprints = read.iter().map(|&position| *facts.value_fingerprints.value_at(position));
        fingerprints.fold(facts.layout_fingerprint, u128::wrapping_add)
    }
}

impl SliceMatches {
    /// Evaluates the selectors at `positions` on each device, in order, up to the first that does not match.
    fn evaluate<'a>(
        facts: &'a SliceFacts,
        positions: &[usize],
        selectors: &mut [CachedSelector<'a>],
        evaluator: &mut Evaluator<'_>,
    ) -> Self {
        let driver = &facts.slice.spec.driver;
        let mut result = Self::default();
        for (index, device) in facts.devices().iter().enumerate() {
            let mut outcomes = positions.iter().map(|&position| selectors[position].matches(driver, device, evaluator));
            match outcomes.find(|outcome| *outcome != Ok(true)).unwrap_or(Ok(true)) {
                Ok(true) => result.matched |= 1 << index,
                Ok(false) => {}
                Err(warning) => {
                    result.failed |= 1 << index;
                    result.warning = warning;
                }
            }
        }
        result
    }
}

impl<'a> CachedSelector<'a> {
    fn new(source: &'a Text, evaluator: &Evaluator<'_>) -> Self {
        let compiled = CompiledExpression::new(source).inspect_err(|reason| evaluator.warn_unsupported(source, reason));
        Self { source, compiled: compiled.ok(), by_device: HashMap::default() }
    }

    /// Whether the result can depend on the attribute or capacity with this name.
    fn reads(&self, name: &str) -> bool {
        let Some(compiled) = &self.compiled else { return false };
        let Some(names_read) = &compiled.analysis.names else { return true };
        names_read.iter().any(|read| read == Device::short_name(name))
    }

    /// Whether the device matches. If the expression fails on it, the error is the text of a warning.
    fn matches(&mut self, driver: &'a Text, device: &'a Device, evaluator: &mut Evaluator<'_>) -> Result<bool, String> {
        let Some(compiled) = &self.compiled else { return Ok(true) };
        let view = DeviceView {
            driver,
            attributes: device.attributes.iter().filter(|(name, _)| self.reads(name)).collect(),
            capacity: device.capacity.iter().filter(|(name, _)| self.reads(name)).collect(),
        };

        let outcome =
            self.by_device.entry(view).or_insert_with_key(|view| evaluator.evaluate(self.source, compiled, view));
        outcome.clone().map_err(|failure| {
            format!("the scheduler may stop with an error: on some devices {:?} fails: {failure}", self.source)
        })
    }
}

impl CompiledExpression {
    /// The error says why Landfall cannot evaluate the expression.
    fn new(source: &str) -> Result<Self, String> {
        let program = cel_library::compile(source)?;
        match Analysis::of(program.expression()) {
            Some(analysis) if analysis.cost <= MAX_COST => Ok(Self { program, analysis }),
            _ => Err("it could cost too much, or uses domains other than by name".into()),
        }
    }
}

impl Evaluator<'_> {
    /// Evaluates an expression on a device. It returns an error only where the scheduler would meet one too. Whatever
    /// Landfall cannot decide counts as a match, with a warning.
    fn evaluate(&mut self, source: &str, compiled: &CompiledExpression, view: &DeviceView<'_>) -> Result<bool, Text> {
        self.cost_left -= compiled.analysis.cost + BASE_COST;
        if self.cost_left < 0.0 {
            let message = "evaluating device selectors hit its bound; the remaining devices are assumed to match";
            self.warning_log.warn(WarningKind::SearchBounded, message);
            return Ok(true);
        }

        let mut scope = self.context.new_inner_scope();
        scope.add_variable_from_value("device", view.to_cel(&compiled.analysis.domains));
        match compiled.program.execute(&scope) {
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(_) => Err("the result is not a boolean".into()),
            Err(error) if also_fails_in_scheduler(&error) => Err(error.to_string().into()),
            Err(error) => {
                self.warn_unsupported(source, error);
                Ok(true)
            }
        }
    }

    fn warn_unsupported(&self, source: &str, reason: impl Display) {
        let reason = reason.to_string();
        let first_line = reason.lines().next().unwrap_or_default();
        let message =
            format!("the selector {source:?} is assumed to match, as Landfall cannot evaluate it: {first_line}");
        self.warning_log.warn(WarningKind::NotModelled, message);
    }
}

/// Other errors, such as an unknown function, may mean only that Landfall lacks something that Kubernetes has.
fn also_fails_in_scheduler(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::NoSuchKey(_) | ExecutionError::FunctionError { .. } | ExecutionError::DivisionByZero(_)
    )
}
