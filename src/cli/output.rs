//! The `--output` flag, which prints an answer as text or as JSON.

use clap::{Args, ValueEnum};
use landfall_core::words::escape_json;
use serde::Serialize;

use super::render::{self, Answer};

#[derive(Args, Clone, Copy)]
pub struct OutputFlags {
    /// JSON is the gRPC response, field for field; wide adds rows where a command has more
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Wide,
    Json,
}

impl OutputFlags {
    pub fn is_wide(self) -> bool {
        matches!(self.format, Format::Wide)
    }

    /// Prints the answer. As text, its warnings go to standard error.
    pub fn show(self, answer: &(impl Answer + Serialize)) -> anyhow::Result<()> {
        match self.format {
            Format::Json => super::print(&(escape_json(&serde_json::to_string_pretty(answer)?) + "\n"))?,
            Format::Text | Format::Wide => {
                super::print(&if self.is_wide() { answer.wide_text() } else { answer.text() })?;
                anstream::eprint!("{}", render::caveats(answer));
            }
        }
        Ok(())
    }
}
