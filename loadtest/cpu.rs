//! Reads from Linux's /proc how much CPU time a process or thread has used, the kernel's share included.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

/// The unit of the times in /proc/PID/stat.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The CPU time that a process has used so far, measured in two ways.
pub struct Cpu {
    /// The time of each thread. It is exact to the nanosecond, but omits the threads that have ended.
    threads: HashMap<PathBuf, Duration>,
    /// The time of the whole process. It includes ended threads, but adds two numbers each rounded down to a tick.
    whole: Duration,
}

impl Cpu {
    pub fn of_process(folder: &Path) -> anyhow::Result<Self> {
        let mut threads = HashMap::new();
        for entry in fs::read_dir(folder.join("task"))?.flatten() {
            let thread = entry.path();
            // A thread can end between being listed and being read.
            if let Ok(time) = of_thread(&thread) {
                threads.insert(thread, time);
            }
        }

        let stat = fs::read_to_string(folder.join("stat"))?;
        let (_, after_name) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
        let user_and_system = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(Self { threads, whole: CLOCK_TICK * user_and_system.sum::<Result<u32, _>>()? })
    }

    /// Returns the CPU time used since `earlier`. Neither measure can overstate it, so the larger is the better.
    pub fn since(&self, earlier: &Self) -> Duration {
        let before = |thread| earlier.threads.get(thread).copied().unwrap_or_default();
        let of_threads: Duration = self.threads.iter().map(|(thread, time)| time.saturating_sub(before(thread))).sum();
        let of_process = self.whole.saturating_sub(earlier.whole + 2 * CLOCK_TICK);
        of_threads.max(of_process)
    }
}

pub fn of_this_thread() -> anyhow::Result<Duration> {
    of_thread(Path::new("/proc/thread-self")).context("cannot read this thread's CPU time from /proc")
}

fn of_thread(folder: &Path) -> anyhow::Result<Duration> {
    let times = fs::read_to_string(folder.join("schedstat"))?;
    let nanos_on_cpu = times.split(' ').next().unwrap_or_default().parse()?;
    Ok(Duration::from_nanos(nanos_on_cpu))
}
