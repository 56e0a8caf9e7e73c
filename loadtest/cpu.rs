//! CPU time, the kernel's share included, from Linux's /proc.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

/// The unit of the times in /proc/PID/stat.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a process has used so far.
pub struct Cpu {
    /// To the nanosecond, but without the threads that have ended.
    threads: HashMap<PathBuf, Duration>,
    /// With them, but as two numbers that are each rounded down to a tick.
    whole: Duration,
}

impl Cpu {
    pub fn of_process(folder: &Path) -> anyhow::Result<Self> {
        let threads = fs::read_dir(folder.join("task"))?.flatten().map(|entry| entry.path());
        // A thread can end between being listed and being read.
        let threads = threads.filter_map(|thread| of_thread(&thread).ok().map(|time| (thread, time))).collect();
        let stat = fs::read_to_string(folder.join("stat"))?;
        let (_, after_name) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
        let user_and_system = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(Self { threads, whole: CLOCK_TICK * user_and_system.sum::<Result<u32, _>>()? })
    }

    /// Neither measure can overstate, so the larger is the better.
    pub fn since(&self, earlier: &Self) -> Duration {
        let before = |thread| earlier.threads.get(thread).copied().unwrap_or_default();
        let of_threads: Duration = self.threads.iter().map(|(thread, time)| time.saturating_sub(before(thread))).sum();
        of_threads.max(self.whole.saturating_sub(earlier.whole + 2 * CLOCK_TICK))
    }
}

pub fn of_this_thread() -> anyhow::Result<Duration> {
    of_thread(Path::new("/proc/thread-self")).context("cannot read this thread's CPU time from /proc")
}

fn of_thread(folder: &Path) -> anyhow::Result<Duration> {
    let times = fs::read_to_string(folder.join("schedstat"))?;
    Ok(Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?))
}
