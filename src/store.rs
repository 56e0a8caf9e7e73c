//! Holds the current snapshot: one [`Writer`] publishes each revision, and any number of [`Reader`]s load it.

mod journal;
mod writer;

pub use self::{
    journal::{Delta, Position},
    writer::{Reader, Revision, STALE_AFTER, Writer},
};
