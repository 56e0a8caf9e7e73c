//! Finds the devices of a ResourceSlice that pass a request's CEL selectors.
//!
//! Evaluating CEL is slow, so results are cached twice: for whole slices that agree on everything that the selectors
//! read, and for single devices that agree on everything that one selector reads.

use std::rc::Rc;

use foldhash::HashMap;
use indexmap::IndexSet;
use itertools::Itertools;

use super::candidates::Selection;
use super::claims::RequestOption;
use crate::budget::Budget;
use crate::cel::{DeviceView, Failure, Meter, Program};
use crate::index::{DeviceMask, SliceFacts};
use crate::model::{Device, Text, WarningKind};
use crate::rules::{Cycle, WarningLog};
use crate::words::quote_safely;

/// The budget's steps for finding one selector's cached result for one device.
const STEPS_PER_LOOKUP: usize = 20;

/// The selectors of all of a pod's requests.
pub struct Selectors<'a> {
    /// Each distinct expression is compiled once.
    selectors: Vec<CachedSelector<'a>>,
    /// For each option, the positions of its selectors in `selectors`.
    by_option: Vec<Vec<usize>>,
    /// For each slice layout, the positions of the value fingerprints that some selector depends on.
    read_by_layout: HashMap<u128, Vec<usize>>,
    /// The result for each option. The key is the sum of a slice's layout fingerprint and those value fingerprints.
    by_slice: HashMap<u128, Vec<SliceMatches>>,
    meter: Meter<'a>,
    budget: &'a Budget,
    warning_log: &'a WarningLog,
}

/// What all the selectors of one option say of the devices of one slice.
#[derive(Default)]
struct SliceMatches {
    selection: Selection,
    /// The devices on which a selector ends in an error.
    failed: DeviceMask,
    /// The warning for the last such error.
    error_warning: Rc<str>,
    /// The warning for the last selector that could not be evaluated.
    unsettled_warning: Rc<str>,
}

/// What one selector says of one device.
#[derive(Clone)]
enum Outcome {
    Matches,
    DoesNotMatch,
    /// The scheduler would stop with an error. This and the next hold the text of a warning.
    Fails(Rc<str>),
    /// Landfall cannot tell.
    Unsettled(Rc<str>),
}

/// One CEL expression, with its results so far.
struct CachedSelector<'a> {
    source: &'a Text,
    /// An expression that cannot be compiled has the same outcome for every device.
    program: Result<Program, Outcome>,
    by_device: HashMap<DeviceView<'a>, Outcome>,
    /// Once the expression has proved too costly, or could not be evaluated for another reason, it is not run again.
    given_up: Option<Outcome>,
}

impl<'a> Selectors<'a> {
    pub fn new(options: &[RequestOption<'a>], cycle: &Cycle<'a>) -> Self {
        let mut sources = IndexSet::<&Text, foldhash::fast::RandomState>::default();
        let mut by_option = Vec::new();
        for option in options {
            by_option.push(option.selectors.iter().map(|&source| sources.insert_full(source).0).collect());
        }

        let mut meter = Meter::new(cycle.budget);
        Self {
            selectors: sources.into_iter().map(|source| CachedSelector::new(source, &mut meter)).collect(),
            by_option,
            read_by_layout: HashMap::default(),
            by_slice: HashMap::default(),
            meter,
            budget: cycle.budget,
            warning_log: cycle.warning_log,
        }
    }

    /// Appends to `selections`, for each option, what its selectors say of the slice's devices.
    pub fn match_slice(&mut self, facts: &'a SliceFacts, taken: DeviceMask, selections: &mut Vec<Selection>) {
        let key = self.cache_key(facts);
        let Self { selectors, by_option, by_slice, meter, budget, .. } = self;
        let results = by_slice.entry(key).or_insert_with(|| {
            let evaluate = |positions: &Vec<usize>| {
                let is_paid = budget.spend(facts.devices().len() * positions.len() * STEPS_PER_LOOKUP).is_ok()
                    && meter.keep_bytes(size_of::<SliceMatches>()).is_ok();
                if is_paid {
                    SliceMatches::evaluate(facts, positions, selectors, meter)
                } else {
                    SliceMatches::default()
                }
            };
            by_option.iter().map(evaluate).collect()
        });

        for result in results {
            // The scheduler does not evaluate selectors on devices that are taken, so it meets no error there.
            if result.failed & !taken != 0 {
                self.warning_log.warn(WarningKind::SchedulerError, &*result.error_warning);
            }
            if result.selection.unsettled != 0 {
                self.warning_log.warn(WarningKind::NotModelled, &*result.unsettled_warning);
            }
            selections.push(result.selection);
        }
    }

    /// Whether any selector may read the attribute or capacity of this name.
    pub fn reads(&self, name: &str) -> bool {
        any_reads(&self.selectors, name)
    }

    /// A key that is the same for all the slices that the selectors cannot tell apart.
    fn cache_key(&mut self, facts: &SliceFacts) -> u128 {
        let read = self.read_by_layout.entry(facts.layout_fingerprint).or_insert_with(|| {
            facts.value_fingerprints.keys().positions(|name| any_reads(&self.selectors, name)).collect()
        });
        let fingerprints = read.iter().map(|&position| *facts.value_fingerprints.value_at(position));
        fingerprints.fold(facts.layout_fingerprint, u128::wrapping_add)
    }
}

fn any_reads(selectors: &[CachedSelector<'_>], name: &str) -> bool {
    let mut programs = selectors.iter().filter_map(|selector| selector.program.as_ref().ok());
    programs.any(|program| program.reads.includes(name))
}

impl SliceMatches {
    /// Evaluates the selectors at `positions` on each device, in order, up to the first that rules the device out.
    fn evaluate<'a>(
        facts: &'a SliceFacts,
        positions: &[usize],
        selectors: &mut [CachedSelector<'a>],
        meter: &mut Meter<'_>,
    ) -> Self {
        let mut result = Self::default();
        for (index, device) in facts.devices().iter().enumerate() {
            let mut overall = Outcome::Matches;
            for &position in positions {
                match selectors[position].outcome(&facts.slice.spec.driver, device, meter) {
                    Outcome::Matches => {}
                    unsettled @ Outcome::Unsettled(_) => overall = unsettled,
                    ruled_out => {
                        overall = ruled_out;
                        break;
                    }
                }
            }
            result.record(1 << index, overall);
        }
        result
    }

    fn record(&mut self, device: DeviceMask, outcome: Outcome) {
        match outcome {
            Outcome::Matches => self.selection.matched |= device,
            Outcome::DoesNotMatch => {}
            Outcome::Fails(warning) => {
                self.failed |= device;
                self.selection.has_error = true;
                self.error_warning = warning;
            }
            Outcome::Unsettled(warning) => {
                self.selection.unsettled |= device;
                self.unsettled_warning = warning;
            }
        }
    }
}

impl<'a> CachedSelector<'a> {
    fn new(source: &'a Text, meter: &mut Meter<'_>) -> Self {
        let program = Program::compile(source, meter).map_err(|failure| Outcome::of_failure(source, &failure));
        Self { source, program, by_device: HashMap::default(), given_up: None }
    }

    fn outcome(&mut self, driver: &'a Text, device: &'a Device, meter: &mut Meter<'_>) -> Outcome {
        let program = match &self.program {
            Ok(program) => program,
            Err(outcome) => return outcome.clone(),
        };
        let view = DeviceView::new(driver, device, &program.reads);
        if let Some(known) = self.by_device.get(&view).or(self.given_up.as_ref()) {
            return known.clone();
        }

        let outcome = match meter.keep_bytes(view.bytes()).and_then(|()| program.matches(&view, meter)) {
            Ok(true) => Outcome::Matches,
            Ok(false) => Outcome::DoesNotMatch,
            Err(failure) => Outcome::of_failure(self.source, &failure),
        };
        if matches!(outcome, Outcome::Unsettled(_)) {
            self.given_up = Some(outcome.clone());
        }
        self.by_device.insert(view, outcome.clone());
        outcome
    }
}

impl Outcome {
    fn of_failure(source: &str, failure: &Failure) -> Self {
        let source = quote_safely(format_args!("{source:?}"));
        let reason = quote_safely(failure);
        if failure.is_cel_error() {
            Self::Fails(
                format!("the scheduler may stop with an error: on some devices {source} fails: {reason}").into(),
            )
        } else {
            Self::Unsettled(format!("Landfall cannot evaluate the selector {source}: {reason}").into())
        }
    }
}
