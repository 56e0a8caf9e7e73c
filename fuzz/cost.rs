//! Checks what a call costs. It flags work that grows faster than its input, work that no budget pays for and so no
//! deadline can stop, and an answer that is given although the budget ran out.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use landfall_core::budget::{Budget, Exhausted, MAX_BYTES, MAX_STEPS};

/// A call about one pod may take this many steps on a cluster of a few nodes, and this many more for each byte.
const BASE_STEPS: u64 = 1_000_000;
const STEPS_PER_BYTE: u64 = 2_000;

/// A call may take this long, and longer for each byte and each step. Each figure allows for an unoptimised build with
/// coverage counters, which is about a hundred times slower than a release.
const BASE_TIME: Duration = Duration::from_millis(500);
const TIME_PER_BYTE: Duration = Duration::from_micros(200);
const NANOSECONDS_PER_STEP: u64 = 3_000;
/// A busy machine can make any one run slow, so a call is flagged only if it is slow this many times in a row.
const TIMED_RUNS: usize = 3;

/// A job's cost follows its number of pods, which a few bytes can set. It gets no more than this, to keep runs short.
const JOB_STEPS: u64 = 2_000_000;

/// Runs a call about one pod, which must need no more steps than a linear bound on `input_bytes` allows.
pub fn about_one_pod<A, E>(input_bytes: usize, call: impl Fn(&Budget) -> Result<A, E>) -> Result<A, E> {
    let bound = (BASE_STEPS + STEPS_PER_BYTE * input_bytes as u64).min(MAX_STEPS);
    let (outcome, exhausted) = within(bound, input_bytes, call);
    assert_ne!(exhausted, Some(Exhausted::Steps), "{input_bytes} bytes need more than {bound} steps");
    outcome
}

/// Runs a call about a whole job, which may run out of steps.
pub fn about_a_job<A, E>(input_bytes: usize, call: impl Fn(&Budget) -> Result<A, E>) {
    let _ = within(JOB_STEPS, input_bytes, call);
}

/// Runs the call with this many steps, and then with half of those that it took. Returns the first run's outcome, and
/// the part of its budget that ran out.
fn within<A, E>(
    steps: u64,
    input_bytes: usize,
    call: impl Fn(&Budget) -> Result<A, E>,
) -> (Result<A, E>, Option<Exhausted>) {
    let (outcome, budget) = timed(steps, input_bytes, &call);
    assert!(outcome.is_err() || budget.exhausted().is_none(), "a call that ran out of budget gave an answer");

    let spent = steps - budget.steps_left();
    if outcome.is_ok() && spent > 0 {
        let (cut_short, _) = timed(spent / 2, input_bytes, &call);
        assert!(cut_short.is_err(), "a call that needs {spent} steps gave an answer with half as many");
    }
    (outcome, budget.exhausted())
}

/// The CPU time of this thread so far, where Linux tells it. Elsewhere it is the time on the clock.
fn thread_time() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    match statistics.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok()) {
        Some(nanoseconds) => Duration::from_nanos(nanoseconds),
        None => START.elapsed(),
    }
}

/// Runs the call, and checks that its input and the steps that it paid account for its time.
fn timed<R>(steps: u64, input_bytes: usize, call: impl Fn(&Budget) -> R) -> (R, Budget) {
    let mut excess = Duration::MAX;
    for _ in 0..TIMED_RUNS {
        let budget = Budget::of(steps, MAX_BYTES);
        let start = thread_time();
        let outcome = call(&budget);
        let elapsed = thread_time() - start;

        let paid_for = Duration::from_nanos((steps - budget.steps_left()) * NANOSECONDS_PER_STEP);
        let allowed = BASE_TIME + TIME_PER_BYTE * input_bytes as u32 + paid_for;
        if elapsed <= allowed {
            return (outcome, budget);
        }
        excess = excess.min(elapsed - allowed);
    }
    panic!("a call of {input_bytes} bytes took {excess:?} longer than its input and its steps account for");
}
