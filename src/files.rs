//! Reading the small files that users name on the command line.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use landfall_core::manifest::text;

/// The text of a file, which may be UTF-8 or UTF-16, and no larger than a manifest.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    File::open(path).and_then(text::read).with_context(|| format!("cannot read {}", path.display()))
}
