//! The gRPC services: which method is answered by which handler of the engine, and on which thread.

pub mod expander;
pub mod routes;
pub mod services;
mod shortcut;
pub mod subscription;
pub mod watches;

use landfall_core::budget::Budget;
use prost::Message;
use tonic::Status;

use crate::engine::CallError;

/// About how many bytes of memory one byte of a request can become when it is parsed.
const PARSED_BYTES_PER_BYTE: usize = 30;

/// Fails if the budget has too few bytes to parse the request, which sends a large one to the workers that have more.
fn check_room_to_parse(request: &impl Message, budget: &Budget) -> Result<(), Status> {
    Ok(budget.check_bytes(request.encoded_len() * PARSED_BYTES_PER_BYTE).map_err(CallError::from)?)
}
