//! The gRPC services: which method is answered by which handler of the engine, and on which thread.

pub mod expander;
pub mod routes;
pub mod services;
mod shortcut;
pub mod subscription;
pub mod watches;
