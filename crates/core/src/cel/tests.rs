//! Tests of what selectors give, against a recording of the real scheduler, and of what they may cost.

use itertools::Itertools;

use super::{DeviceView, Failure, Meter, Program, Result};
use crate::budget::{Budget, Cancellation, Exhausted};
use crate::model::ResourceSlice;

const RECORDING: &str = include_str!("../../../../tests/cases/selectors.txt");
const RECORDED_CLUSTER: &str = include_str!("../../../../tests/cases/selectors.json");

/// Evaluates a selector `times` over on the recording's device, and returns the last result.
fn run_repeatedly(source: &str, times: usize, budget: &Budget) -> Result<bool> {
    let cluster: serde_json::Value = serde_json::from_str(RECORDED_CLUSTER).unwrap();
    let ResourceSlice { spec, .. } = serde_json::from_value(cluster["items"][2].clone()).unwrap();

    let mut meter = Meter::new(budget);
    let program = Program::compile(source, &mut meter)?;
    let device = DeviceView::new(&spec.driver, &spec.devices[0], &program.reads);
    (0..times).map(|_| program.matches(&device, &mut meter)).last().unwrap()
}

fn run(source: &str) -> Result<bool> {
    run_repeatedly(source, 1, &Budget::default())
}

/// Each recorded outcome, with its expression.
fn recorded() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = RECORDING.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' ')).map(|(outcome, source)| (outcome, source.trim_start()))
}

/// Doubles `seed` forty times over with `step`, and then tests the result, which is called `x`.
fn doubling(seed: &str, step: &str, test: &str) -> String {
    format!("cel.bind(x, {seed}, {}{test}{})", format!("cel.bind(x, {step}, ").repeat(40), ")".repeat(40))
}

#[test]
fn every_recorded_selector_gives_what_the_real_scheduler_got() {
    let mut disagreements = Vec::new();
    for (outcome, source) in recorded() {
        let result = run(source);
        let agrees = match &result {
            Ok(matches) => outcome == matches.to_string(),
            Err(failure) => outcome == "refused" || (outcome == "error" && failure.is_cel_error()),
        };
        if !agrees {
            disagreements.push(format!("{source}: {result:?}, want {outcome}"));
        }
    }
    assert!(recorded().count() > 200);
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn includes_takes_a_list_or_a_single_value() {
    assert_eq!(run("[1, 2].includes(2) && ![1].includes('1') && device.attributes.gpu.index.includes(3)"), Ok(true));
}

#[test]
fn what_cannot_be_evaluated_is_not_taken_for_an_error_or_a_result() {
    for source in [
        "laterFunction(1)",
        "timestamp(0).getHours('Asia/Tokyo') == 9",
        "format.uuid().validate('x').value()[0] == '' || false",
        "format.uuid().validate('x') != optional.of([''])",
        "quantity('1e40').isGreaterThan(quantity('1e39'))",
        "'%e'.format([1.0]) == ''",
    ] {
        assert!(matches!(run(source), Err(Failure::Unsupported(_))), "{source}: {:?}", run(source));
    }
}

#[test]
fn a_costly_selector_is_stopped_by_a_limit_that_is_named() {
    let hundred = format!("{:?}", (0..100).collect_vec());
    let long_text = "lists.range(300).map(i, 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa').join()";
    for source in [
        format!("cel.bind(l, {hundred}, l.all(a, l.all(b, l.all(c, l.all(d, true))))) || true"),
        doubling("'ab'", "x + x", "x != ''"),
        doubling("[1]", "x + x", "x != []"),
        doubling("[1]", "[x, x]", "x == x"),
        doubling("'ab'", "x.replace('', x)", "x != ''"),
        doubling("'ab'", "'%s%s'.format([x, x])", "x != ''"),
        "lists.range(9223372036854775807).size() > 0".into(),
        "lists.range(5000).distinct().size() > 0".into(),
        "sets.contains(lists.range(5000), lists.range(5000))".into(),
        format!("cel.bind(s, {long_text}, s.split('').join(s) != '')"),
        format!("{long_text}.findAll('a*b|a').size() > 0"),
        r"'a'.matches('\\pL{1000}')".into(),
        "'a'.matches('((a{1000}){1000}){1000}')".into(),
    ] {
        let result = run(&source);
        assert!(matches!(&result, Err(Failure::Unsupported(why)) if why.contains("limit of")), "{source}: {result:?}");
    }
}

#[test]
fn a_small_budget_runs_out_long_before_those_limits() {
    for source in ["lists.range(200).all(a, lists.range(200).all(b, true))", r"!'a'.matches('(?i)\\pL{20}')"] {
        assert_eq!(run(source), Ok(true));
        assert_eq!(run_repeatedly(source, 1, &Budget::small()), Err(Exhausted::Steps.into()), "{source}");
    }
}

#[test]
fn an_expression_that_would_overflow_the_stack_is_refused_at_once() {
    let nested = |open: &str, close: &str, depth| format!("{}true{}", open.repeat(depth), close.repeat(depth));
    for source in [
        nested("(", ")", 2000),
        nested("[", "]", 900),
        nested("dyn(", ")", 900),
        nested("", ".a", 990),
        nested("", "+1", 990),
        nested("", " in []", 990),
        nested("true?true:", "", 990),
        format!("'a'.matches('{}')", r"(?i)\\p{Any}".repeat(20)),
    ] {
        let result = run(&source);
        assert!(matches!(&result, Err(Failure::Unsupported(why)) if why.contains("limit")), "{source}: {result:?}");
    }
}

#[test]
fn a_pattern_is_paid_for_once_and_each_evaluation_every_time() {
    let source = r"device.attributes.gpu.model.matches('\\w{200}')";
    assert_eq!(run_repeatedly(source, 20, &Budget::small()), Ok(false));
    assert_eq!(run_repeatedly(source, 200, &Budget::small()), Err(Exhausted::Steps.into()));
}

#[test]
fn a_caller_who_has_left_stops_the_work() {
    let cancellation = Cancellation::default();
    let budget = Budget::default().with_cancellation(cancellation.clone());
    let mut meter = Meter::new(&budget);
    assert_eq!(meter.spend(1), Ok(()));

    cancellation.cancel();
    let rounds = (0..).take_while(|_| meter.spend(1).is_ok()).count();
    // The budget looks at its caller once in 10,000 steps, and one payment may be left over.
    assert!(rounds <= 10_000 / super::meter::STEPS_PER_COST + 200, "{rounds}");
}

/// Splices the recorded expressions into each other, word by word.
#[test]
fn no_mangled_selector_panics() {
    let sources =
        recorded().map(|(_, source)| source.split_inclusive(['(', ')', ',', '\'']).collect_vec()).collect_vec();
    let mut random = fastrand::Rng::with_seed(1);
    let mut evaluated = 0;
    for _ in 0..5000 {
        let mut words = random.choice(&sources).unwrap().clone();
        let position = random.usize(..words.len());
        let donor = random.choice(&sources).unwrap();
        words[position] = random.choice(donor).unwrap();
        evaluated += usize::from(run_repeatedly(&words.concat(), 1, &Budget::small()).is_ok());
    }
    assert!(evaluated > 100, "{evaluated}");
}
