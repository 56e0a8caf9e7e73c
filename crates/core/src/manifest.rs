//! Turns Kubernetes text into the model, and does to a pod what the API server would.
//!
//! A manifest goes through `text` (YAML or JSON into documents), `controllers` (each workload kind into pod sets) and
//! `defaults`, and becomes a [`Workload`]. [`Admission`] then admits and validates its pods against one cluster.

mod admission;
mod companions;
mod config;
mod controllers;
mod decode;
mod defaults;
pub mod dump;
pub mod excerpt;
mod expansion;
pub mod fields;
mod gated_fields;
mod invalid;
pub mod kueue_config;
mod limit_range;
pub mod node_edits;
pub mod node_groups;
pub mod protobuf;
pub mod text;
mod tree;
mod validate;
mod workload;
mod written;

use self::tree::Tree;
pub use self::{
    admission::Admission,
    config::read_profiles,
    controllers::{GENERATED, KindTable, PER_POD_LABELS, default_group},
    decode::{Decoder, Header},
    invalid::{Invalid, Path},
    workload::{Context, PodSet, Workload},
};
