//! Kubernetes text into the model, once, at the edge; and what the API server would do to a pod.

mod admission;
mod config;
mod controllers;
mod decode;
mod defaults;
pub mod dump;
mod fields;
mod invalid;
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
    controllers::PER_POD_LABELS,
    decode::{Decoder, Header},
    invalid::Invalid,
    workload::{PodSet, Workload},
};
