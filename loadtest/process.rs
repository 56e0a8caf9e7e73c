//! A child process that does not outlive its handle, and what Linux's /proc says of it.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use crate::cpu::Cpu;

/// The longest wait for anything. It is generous, because only a failing run waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);
const POLL_EVERY: Duration = Duration::from_millis(5);

/// A child process whose output goes to a temporary file. Dropping it kills the process.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::null()).stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    pub fn logged(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    /// Polls until `probe` gives something. If the process ends first, the error has its log.
    pub async fn until<T>(&mut self, what: &str, mut probe: impl AsyncFnMut(&Self) -> Option<T>) -> anyhow::Result<T> {
        let polling = async {
            loop {
                if let Some(status) = self.child.try_wait()? {
                    bail!("the process ended with {status}");
                }
                match probe(self).await {
                    Some(found) => return Ok(found),
                    None => sleep(POLL_EVERY).await,
                }
            }
        };
        let outcome = timeout(PATIENCE, polling).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.with_context(|| format!("while waiting until {what}, with this log:\n{}", self.logged()))
    }

    /// Sends a signal such as "TERM". It runs `kill`, since the standard library sends only SIGKILL.
    pub fn signal(&self, name: &str) -> anyhow::Result<()> {
        let status = Command::new("kill").args(["-s", name, &self.child.id().to_string()]).status();
        ensure!(status.context("cannot run kill")?.success(), "cannot send SIG{name}");
        Ok(())
    }

    pub async fn exited(&mut self) -> anyhow::Result<ExitStatus> {
        let polling = async {
            loop {
                match self.child.try_wait()? {
                    Some(status) => return Ok(status),
                    None => sleep(POLL_EVERY).await,
                }
            }
        };
        timeout(PATIENCE, polling).await.context("the process does not exit")?
    }

    pub fn resident_mib(&self) -> anyhow::Result<f64> {
        self.status_mib("VmRSS:")
    }

    /// Returns the peak of resident memory since [`Self::reset_peak`].
    pub fn peak_mib(&self) -> anyhow::Result<f64> {
        self.status_mib("VmHWM:")
    }

    pub fn reset_peak(&self) -> anyhow::Result<()> {
        fs::write(self.proc("clear_refs"), "5").context("cannot reset the peak of resident memory")
    }

    fn status_mib(&self, field: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        let kib = kib.with_context(|| format!("the process has ended:\n{}", self.logged()))?;
        Ok(kib.parse::<f64>()? / 1024.0)
    }

    pub fn cpu(&self) -> anyhow::Result<Cpu> {
        Cpu::of_process(&self.proc(""))
    }

    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It fails only if the process has gone already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
