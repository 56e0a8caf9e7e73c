//! Runs the program as a command, and checks what it prints.

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::Value;
use tempfile::TempPath;

/// Returns a command for the program, cut off from the developer's own cluster and settings.
pub fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_landfall"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).env("KUBECONFIG", "tests/no-such-kubeconfig");
    let prefixes = ["KUBERNETES_SERVICE_HOST", "RUST_LOG", "CLICOLOR_FORCE", "LANDFALL_", "OTEL_"];

    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }

    command
}

/// The exit code and the output of a command that has ended.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// Runs the command to its end, in the project's root.
pub fn landfall(arguments: &[&str]) -> Outcome {
    landfall_reading("", arguments)
}

/// Runs the command to its end, with `input` on its standard input.
pub fn landfall_reading(input: impl AsRef<[u8]>, arguments: &[&str]) -> Outcome {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    finish(program().args(arguments).stdin(stdin))
}

/// Runs a prepared command to its end, and panics if a signal kills it.
pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let code = output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status));
    Outcome { code, stdout, stderr }
}

/// A temporary file, which is deleted when the value is dropped.
pub struct TempFile(TempPath);

impl TempFile {
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(content.as_ref()).unwrap();
        Self(file.into_temp_path())
    }

    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Checks that the command failed as an error should: with status 2, no answer, and a message with these phrases.
#[track_caller]
pub fn assert_error(outcome: &Outcome, phrases: &[&str]) {
    assert_eq!((outcome.code, &*outcome.stdout), (2, ""), "expected {phrases:?}; it said: {}", outcome.stderr);
    assert_mentions(&outcome.stderr, phrases);
}

/// Returns the text as different editors and shells save it, each with the name of its encoding.
pub fn encodings(text: &str) -> [(&'static str, Vec<u8>); 4] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        ("UTF-8", text.into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-8 with a byte order mark and CRLF", marked.into()),
    ]
}
