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

/// What `benches/` and `fuzz/` need. It is no public API, and changes without notice.
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench {
    pub use crate::decide::place::Halt;
    pub use crate::index::{Snapshot, Writer};
    pub use crate::manifest::Decoder;
    pub use crate::model::{Event, Kind, Quantity, Settings};
    pub use crate::server::{Engine, Watches, Workers};
    pub use crate::source::{file, stream::Follower};

    pub mod proto {
        pub use crate::proto::*;
    }
}
