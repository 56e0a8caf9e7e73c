//! Landfall's decisions: whether a Kubernetes pod or job fits a cluster, where, and if not, why.
//!
//! Everything here is synchronous and does no I/O. The `landfall` crate feeds it a cluster and serves its answers.
//! It is no public API, and changes without notice. `docs/architecture.md` is the map.

pub mod budget;
mod cel;
pub mod decide;
pub mod index;
pub mod manifest;
pub mod model;
pub mod rules;
pub mod words;
