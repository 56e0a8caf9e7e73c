//! Lines and aligned tables. All text passes through [`plain`], so nothing from a cluster can drive the terminal.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use landfall_core::words::can_mislead;
use tabwriter::TabWriter;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();

pub fn plain(text: &str) -> String {
    text.chars().map(|c| if can_mislead(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn paint(style: Style, text: impl AsRef<str>) -> String {
    format!("{style}{}{style:#}", plain(text.as_ref()))
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.styled(PLAIN, text);
    }

    pub fn styled(&mut self, style: Style, text: impl AsRef<str>) {
        self.cells([(style, text)]);
    }

    /// Consecutive rows are aligned with each other.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.cells(cells.into_iter().map(|cell| (PLAIN, cell)));
    }

    pub fn header(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.cells(cells.into_iter().map(|cell| (BOLD, cell)));
    }

    pub fn cells(&mut self, cells: impl IntoIterator<Item = (Style, impl AsRef<str>)>) {
        self.0 += &cells.into_iter().map(|(style, text)| paint(style, text)).join("\t");
        self.0.push('\n');
    }

    pub fn finish(self) -> String {
        let mut aligned = Vec::new();
        let mut writer = TabWriter::new(&mut aligned).ansi(true).minwidth(0);
        writer.write_all(self.0.as_bytes()).and_then(|()| writer.flush()).expect("writing to memory cannot fail");
        String::from_utf8_lossy(&aligned).into_owned()
    }
}
