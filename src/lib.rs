//! Landfall tells where a Kubernetes GPU job would land before any pod exists; if nowhere, why.
//!
//! Programs use it over gRPC, as `proto/` defines, or through the command line. `docs/architecture.md` is the map.

mod cli;
mod client;
mod engine;
mod files;
mod proto;
mod server;
mod source;
mod store;

pub use cli::main;

/// What `benches/` and `fuzz/` need. It is no public API, and changes without notice.
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench {
    pub use landfall_core::budget::Budget;
    pub use landfall_core::decide::scale::expander::Choice;
    pub use landfall_core::decide::{Fork, Reservation};
    pub use landfall_core::index::Snapshot;
    pub use landfall_core::manifest::Decoder;
    pub use landfall_core::model::{Event, Kind, Object, Quantity, Settings};

    pub use crate::engine::Engine;
    pub use crate::server::{Watches, Workers};
    pub use crate::source::{file, stream::Follower};
    pub use crate::store::Writer;

    /// The generated messages. A private module cannot be re-exported whole, so this takes all of its items.
    pub mod proto {
        pub use crate::proto::*;
    }
}
