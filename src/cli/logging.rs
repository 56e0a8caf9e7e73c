//! A server's log, on standard error.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// kube logs every failed request, and its callers here log the same with more context.
const DEFAULT_FILTER: &str = "info,kube_client=off";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

/// Installs the process's logger, and sends panics to it too.
pub fn start(format: LogFormat) {
    let requested = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::new(requested.as_deref().unwrap_or(DEFAULT_FILTER));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }

    // A panic's message can quote a request, so it goes into a field, where it is escaped.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture().to_string();
        tracing::error!(panic = panic.to_string(), backtrace, "panicked; this is a bug in Landfall");
    }));
}
