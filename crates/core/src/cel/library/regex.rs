//! Regular expressions: CEL's `matches`, and Kubernetes' `find` and `findAll`.
//!
//! A pattern is compiled once, to an automaton of bounded size. The automaton is simulated directly, so the cost of a
//! search is known before it starts: its states times the length of the text.

mod go_syntax;

use std::rc::Rc;

use foldhash::HashMap;
use regex_automata::Input;
use regex_automata::nfa::thompson::pikevm::{Cache, PikeVM};
use regex_automata::nfa::thompson::{self, WhichCaptures};

use super::{Library, strings};
use crate::cel::meter::STEPS_PER_COST;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library { globals: &["matches"], methods: &["matches", "find", "findAll"], call };

const MAX_PATTERN_BYTES: usize = 10 * 1024;
/// The limits on an automaton's memory that are tried in turn, so that a small one is not paid for as a large one.
const SIZE_LIMITS: [usize; 3] = [16 << 10, 128 << 10, 1 << 20];
const AUTOMATON_BYTES_PER_STEP: usize = 4;
const STEPS_PER_PATTERN_BYTE: usize = 50;
const STEPS_PER_WIDE_CLASS: usize = 5_000;
/// Ignoring case in a wide class means going through all of Unicode.
const STEPS_PER_FOLDED_CLASS: usize = 500_000;
const MAX_FOLDED_CLASSES: usize = 8;

/// Each pattern that has been used. One that does not compile is remembered too.
pub type PatternCache = HashMap<Rc<str>, Result<Rc<PikeVM>>>;

fn call(name: &str, args: &[Value], meter: &mut Meter<'_>) -> Result<Value> {
    let [Value::String(text), Value::String(pattern), rest @ ..] = args else { return Err(Failure::NoOverload) };
    let most = match (name, rest) {
        ("matches" | "find", []) => 1,
        ("findAll", []) => usize::MAX,
        ("findAll", &[Value::Int(most)]) => strings::limit(most),
        _ => return Err(Failure::NoOverload),
    };

    let automaton = compiled(pattern, meter)?;
    let found = find_all(&automaton, text, most, meter)?;
    Ok(match name {
        "matches" => Value::Bool(!found.is_empty()),
        "find" => Value::text(found.first().unwrap_or(&"")),
        _ => Value::list(found.into_iter().map(Value::text)),
    })
}

fn find_all<'t>(automaton: &PikeVM, text: &'t str, most: usize, meter: &mut Meter<'_>) -> Result<Vec<&'t str>> {
    let state_count = automaton.get_nfa().states().len();
    let search_cost = |start: usize| state_count.saturating_mul(text.len() - start + 1) / STEPS_PER_COST;

    let mut cache = Cache::new(automaton);
    let mut matches = automaton.find_iter(&mut cache, Input::new(text));
    let mut found = Vec::new();
    let mut start = 0;
    while found.len() < most {
        meter.spend(1 + search_cost(start))?;
        let Some(next) = matches.next() else { break };
        found.push(&text[next.range()]);
        start = next.end();
    }
    Ok(found)
}

fn compiled(pattern: &Rc<str>, meter: &mut Meter<'_>) -> Result<Rc<PikeVM>> {
    if let Some(known) = meter.patterns.get(pattern) {
        return known.clone();
    }
    let result = compile(pattern, meter).map(Rc::new);
    meter.keep_bytes(pattern.len() + result.as_ref().map_or(0, |automaton| automaton.get_nfa().memory_usage()))?;
    meter.patterns.insert(pattern.clone(), result.clone());
    result
}

fn compile(pattern: &str, meter: &Meter<'_>) -> Result<PikeVM> {
    let beyond = |limit: usize, unit: &str| {
        Failure::unsupported(format_args!("a regular expression needs more than the limit of {limit} {unit}"))
    };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(beyond(MAX_PATTERN_BYTES, "bytes"));
    }

    meter.budget.spend(pattern.len())?;
    let translated = go_syntax::translate(pattern)?;
    if translated.ignores_case && translated.wide_classes > MAX_FOLDED_CLASSES {
        return Err(beyond(MAX_FOLDED_CLASSES, "Unicode classes that ignore case"));
    }
    let class_steps = if translated.ignores_case { STEPS_PER_FOLDED_CLASS } else { STEPS_PER_WIDE_CLASS };
    let parsing_steps = pattern.len() * STEPS_PER_PATTERN_BYTE + translated.wide_classes * class_steps;

    for size_limit in SIZE_LIMITS {
        meter.budget.spend(parsing_steps + size_limit / AUTOMATON_BYTES_PER_STEP)?;
        let config = thompson::Config::new().nfa_size_limit(Some(size_limit)).which_captures(WhichCaptures::Implicit);
        match PikeVM::builder().thompson(config).build(&translated.pattern) {
            Ok(automaton) => return Ok(automaton),
            Err(error) if error.size_limit().is_some() => {}
            Err(_) => return Err(Failure::unsupported(format_args!("cannot read the regular expression {pattern:?}"))),
        }
    }
    Err(beyond(SIZE_LIMITS[SIZE_LIMITS.len() - 1], "bytes of memory"))
}
