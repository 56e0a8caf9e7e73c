//! The flags that all scenarios share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, builder::RangedU64ValueParser};
use humantime::parse_duration;

use crate::fleet::NODES;

#[derive(Args, Clone)]
pub struct Options {
    /// The program to test [default: the one built with the same profile]
    #[arg(long, global = true, value_name = "FILE")]
    landfall: Option<PathBuf>,
    /// The size of the cluster, which has 30 pods for each node
    #[arg(long, global = true, default_value_t = NODES, value_parser = up_to(100_000))]
    pub nodes: usize,
    /// Calls a second [default: 2000; 500 for scale and proxy]
    #[arg(long, global = true, value_parser = up_to(1_000_000))]
    rate: Option<usize>,
    /// The length of one measurement
    #[arg(long = "seconds", global = true, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub duration: Duration,
    /// How many times the measurements of a comparison take turns
    #[arg(long, global = true, default_value_t = 5, value_parser = up_to(100))]
    pub rounds: usize,
    /// Pod deltas a second [default: 5000 for deltas; none for run]
    #[arg(long, global = true)]
    pub deltas: Option<u32>,
    /// How many HTTP/2 connections share the calls [default: 4; 2, 32 and 512 for overload]
    #[arg(long, global = true, value_parser = up_to(1000))]
    pub connections: Option<usize>,
    /// Of each call, from its planned start
    #[arg(long, global = true, value_name = "DURATION", default_value = "1s", value_parser = deadline)]
    pub deadline: Duration,
    /// Of the calls that the server's stream limit holds back, send the oldest first rather than the newest
    #[arg(long, global = true)]
    pub oldest_first: bool,
    /// How long a replica behind the proxy goes on serving after SIGTERM
    #[arg(long, global = true, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub drain_delay: Duration,
}

impl Options {
    pub fn rate_or(&self, default: usize) -> f64 {
        self.rate.unwrap_or(default) as f64
    }

    /// Returns the program to test. By default it is the one beside the `examples` folder that holds this program.
    pub fn landfall(&self) -> anyhow::Result<PathBuf> {
        if let Some(path) = &self.landfall {
            return Ok(path.clone());
        }
        let example = std::env::current_exe()?;
        Ok(example.ancestors().nth(2).context("name the program with --landfall")?.join("landfall"))
    }
}

fn up_to(max: u64) -> RangedU64ValueParser<usize> {
    (1..=max).into()
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.1..=600.0).contains(&seconds), "it must be from 0.1 to 600");
    Ok(Duration::from_secs_f64(seconds))
}

/// Parses a call's deadline. It is limited because it bounds how many calls can pile up.
fn deadline(text: &str) -> anyhow::Result<Duration> {
    let deadline = parse_duration(text)?;
    ensure!(deadline <= Duration::from_secs(60), "it must be at most a minute");
    Ok(deadline)
}
