//! What every test needs: the program as a command, the program as a server, and objects to feed it.

mod command;
mod objects;
mod server;

pub use self::{command::*, objects::*, server::*};
