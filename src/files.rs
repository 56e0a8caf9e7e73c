//! Reading the small files that users name on the command line.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use landfall_core::manifest::text;

/// The endings by which kubectl knows a manifest in a directory.
const MANIFEST_ENDINGS: [&str; 3] = [".json", ".yaml", ".yml"];

/// How far into a directory to look for manifests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    TopLevel,
    Recursive,
}

/// The text of a file, which may be UTF-8 or UTF-16, and no larger than a manifest.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    File::open(path).and_then(text::read).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads what `kubectl apply -f` would read from these files and directories, as one manifest. `read` reads one file.
pub fn read_manifests(
    paths: &[PathBuf],
    depth: Depth,
    read: impl Fn(&Path) -> anyhow::Result<String>,
) -> anyhow::Result<String> {
    let mut files = Vec::new();
    for path in paths.iter().flat_map(|path| split_at_commas(path)) {
        if path.is_dir() {
            let found = manifests_in(path, depth).with_context(|| format!("cannot read {}", path.display()))?;
            let hint = if depth == Depth::TopLevel { "; -R looks in its subdirectories too" } else { "" };
            ensure!(!found.is_empty(), "{} has no .json, .yaml or .yml file{hint}", path.display());
            files.extend(found);
        } else {
            files.push(path.to_owned());
        }
    }
    match files.as_slice() {
        [only] => read(only),
        several => join(several, read),
    }
}

/// Like kubectl, this takes `a.yaml,b.yaml` for two files, unless one file has that very name.
fn split_at_commas(path: &Path) -> Vec<&Path> {
    match path.to_str() {
        Some(list) if !path.exists() => list.split(',').map(Path::new).collect(),
        _ => vec![path],
    }
}

/// Lists a directory's manifests in kubectl's order. Like kubectl, it follows links to files but not to directories.
fn manifests_in(directory: &Path, depth: Depth) -> std::io::Result<Vec<PathBuf>> {
    let mut entries = directory.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|entry| entry.file_name());

    let mut manifests = Vec::new();
    for entry in entries {
        if entry.file_type()?.is_dir() {
            if depth == Depth::Recursive {
                manifests.extend(manifests_in(&entry.path(), depth)?);
            }
        } else if MANIFEST_ENDINGS.iter().any(|ending| entry.file_name().to_string_lossy().ends_with(ending)) {
            manifests.push(entry.path());
        }
    }
    Ok(manifests)
}

/// Each file is parsed alone, so that an error names it. The result is JSON if all the files are, and else YAML.
fn join(files: &[PathBuf], read: impl Fn(&Path) -> anyhow::Result<String>) -> anyhow::Result<String> {
    let mut documents = Vec::new();
    let mut is_all_json = true;
    let mut total_bytes = 0;
    for file in files {
        let contents = read(file)?;
        is_all_json &= text::looks_like_json(contents.as_bytes());
        let objects = text::objects(&contents).with_context(|| format!("cannot use {}", file.display()))?;

        // Aliases can make a file stand for more than its own length.
        total_bytes += objects.iter().map(|object| object.to_string().len()).sum::<usize>();
        let limit = text::MAX_MANIFEST_BYTES;
        ensure!(total_bytes <= limit, "together, the files are over the limit of {} MiB", limit >> 20);
        documents.extend(objects);
    }
    Ok(text::write(&documents, is_all_json))
}
