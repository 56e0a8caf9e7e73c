//! Counts how the calls of a measurement ended, and records how long they took.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use itertools::Itertools;
use tonic::Code;

/// The most failures whose times are kept, which bounds the memory of a long overload.
const FAILURES_KEPT: usize = 100_000;

/// How a planned call ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The call ended with this gRPC code. It is kept as a number, since `Code` has no order.
    Status(i32),
    /// The answer was HTTP without a gRPC code, such as a proxy's 502.
    NoStatus(http::StatusCode),
    /// The stream or its connection ended early, with this HTTP/2 error if there was one.
    Broken(Option<u32>),
    /// The call was never sent, because every connection stayed at the server's limit on streams.
    HeldBack,
    /// The call was never sent, because the generator did not get to it before its deadline.
    Missed,
}

impl Outcome {
    pub const OK: Self = Self::status(Code::Ok);

    pub const fn status(code: Code) -> Self {
        Self::Status(code as i32)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Status(code) => write!(f, "{:?}", Code::from_i32(code)),
            Self::NoStatus(status) => write!(f, "HTTP {} without a gRPC status", status.as_u16()),
            Self::Broken(Some(reason)) => write!(f, "reset with {:?}", h2::Reason::from(reason)),
            Self::Broken(None) => write!(f, "lost with the connection"),
            Self::HeldBack => write!(f, "held back by the stream limit"),
            Self::Missed => write!(f, "missed by the generator"),
        }
    }
}

/// A call that was sent and has ended.
pub struct EndedCall {
    pub planned: Instant,
    pub sent: Instant,
    pub ended: Instant,
    pub outcome: Outcome,
}

/// The outcomes and times of all the calls of a measurement.
#[derive(Default)]
pub struct Tally {
    outcomes: BTreeMap<Outcome, u64>,
    /// The time from each OK call's planned start to its end. It includes the lateness.
    pub latency: Times,
    /// The time from each call's planned start until the generator got to it.
    pub lateness: Times,
    /// The number of OK calls that ended in the second half of the planned time, when any queue has filled.
    pub ok_in_second_half: u64,
    /// The span from sending to ending of each call that failed, up to [`FAILURES_KEPT`] of them.
    pub failures: Vec<Range<Instant>>,
    /// The server's CPU time, or zero if it was not measured.
    pub server_cpu: Duration,
    /// The generator's CPU time. Unless it is well below the server's, a peak rate tells more about the generator.
    pub generator_cpu: Duration,
}

impl Tally {
    pub fn record(&mut self, call: &EndedCall) {
        self.count(call.outcome);
        if call.outcome == Outcome::OK {
            self.latency.record(call.ended - call.planned);
        } else if self.failures.len() < FAILURES_KEPT {
            self.failures.push(call.sent..call.ended);
        }
    }

    pub fn count(&mut self, outcome: Outcome) {
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    /// Pools the rounds of one measurement.
    pub fn add(&mut self, round: &Self) {
        for (&outcome, count) in &round.outcomes {
            *self.outcomes.entry(outcome).or_default() += count;
        }

        self.latency.0 += &round.latency.0;
        self.lateness.0 += &round.lateness.0;
        self.ok_in_second_half += round.ok_in_second_half;
        self.server_cpu += round.server_cpu;
        self.generator_cpu += round.generator_cpu;
    }

    pub fn planned(&self) -> u64 {
        self.outcomes.values().sum()
    }

    pub fn sent(&self) -> u64 {
        self.planned() - self.of(Outcome::HeldBack) - self.of(Outcome::Missed)
    }

    pub fn failed(&self) -> u64 {
        self.planned() - self.of(Outcome::OK)
    }

    pub fn of(&self, outcome: Outcome) -> u64 {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }

    pub fn cpu_per_call(&self) -> Duration {
        self.per_call(self.server_cpu)
    }

    fn per_call(&self, time: Duration) -> Duration {
        time.div_f64(self.sent().max(1) as f64)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let outcomes = self.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).join(", ");
        writeln!(f, "    calls     {} planned, {} sent: {outcomes}", self.planned(), self.sent())?;
        write!(f, "    latency   {}\n    lateness  {}", self.latency, self.lateness)?;
        if !self.server_cpu.is_zero() {
            let server = self.per_call(self.server_cpu);
            let generator = self.per_call(self.generator_cpu);
            write!(
                f,
                "\n    CPU       {server:.1?} in the server and {generator:.1?} in the generator for each call sent"
            )?;
        }
        Ok(())
    }
}

/// A histogram of durations, in nanoseconds to three significant digits.
pub struct Times(Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new(3).expect("up to five digits are allowed"))
    }
}

impl Times {
    pub fn record(&mut self, time: Duration) {
        self.0 += time.as_nanos() as u64;
    }

    pub fn percentile(&self, percentile: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_percentile(percentile))
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [median, p90, p99, p999, max] =
            [50.0, 90.0, 99.0, 99.9, 100.0].map(|percentile| self.percentile(percentile));
        write!(f, "median {median:.1?}, p90 {p90:.1?}, p99 {p99:.1?}, p99.9 {p999:.1?}, max {max:.1?}")
    }
}
