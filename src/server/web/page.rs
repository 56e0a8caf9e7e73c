//! The files that the HTTP port serves, which are built into the program.

use std::sync::LazyLock;

use super::{JSON, openapi, response_with};
use crate::server::layers::Response;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const YAML: &str = "text/plain; charset=utf-8";

/// Each file's path, type and content.
const FILES: [(&str, &str, &str); 15] = [
    ("/", "text/html; charset=utf-8", include_str!("../../../web/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../../web/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../web/icon.svg")),
    ("/app.js", SCRIPT, include_str!("../../../web/app.js")),
    ("/api.js", SCRIPT, include_str!("../../../web/api.js")),
    ("/dom.js", SCRIPT, include_str!("../../../web/dom.js")),
    ("/editor.js", SCRIPT, include_str!("../../../web/editor.js")),
    ("/forecast.js", SCRIPT, include_str!("../../../web/forecast.js")),
    ("/gpus.js", SCRIPT, include_str!("../../../web/gpus.js")),
    ("/outcome.js", SCRIPT, include_str!("../../../web/outcome.js")),
    ("/pending.js", SCRIPT, include_str!("../../../web/pending.js")),
    ("/examples/distributed.yaml", YAML, include_str!("../../../examples/distributed.yaml")),
    ("/examples/finetune.yaml", YAML, include_str!("../../../examples/finetune.yaml")),
    ("/examples/pretrain.yaml", YAML, include_str!("../../../examples/pretrain.yaml")),
    ("/examples/sweep.yaml", YAML, include_str!("../../../examples/sweep.yaml")),
];

static OPENAPI: LazyLock<String> = LazyLock::new(|| openapi::description().to_string());

pub fn file(path: &str) -> Option<Response> {
    if path == "/openapi.json" {
        return Some(response_with(JSON, OPENAPI.as_str()));
    }
    let (_, content_type, content) = FILES.into_iter().find(|&(known, ..)| known == path)?;
    Some(response_with(content_type, content))
}
