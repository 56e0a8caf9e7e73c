//! Shows how much of a cluster file has been read, if standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::source::file::Input;

pub fn with_progress_bar(input: Input, length: Option<u64>) -> Input {
    let (bar, layout) = match length {
        Some(length) => (ProgressBar::new(length), "reading the cluster {bar:30} {bytes} of {total_bytes}"),
        None => (ProgressBar::no_length(), "reading the cluster {bytes}"),
    };

    let style = ProgressStyle::with_template(layout).expect("both layouts are valid");
    Box::new(bar.with_style(style).with_finish(ProgressFinish::AndClear).wrap_read(input))
}
