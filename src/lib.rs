//! Landfall tells where a Kubernetes GPU job would land before any pod exists; if nowhere, why.
//!
//! Programs use it over gRPC, as `proto/` defines, or through the command line. `docs/architecture.md` is the map.

mod cli;
mod decide;
mod index;
mod manifest;
mod model;
mod proto;
mod rules;
mod server;
mod source;

pub use cli::main;
