//! What every test needs: the program as a command, the program as a server, and objects to feed it.

mod answers;
mod attachments;
mod command;
mod jobs;
mod objects;
mod server;
mod slow_call;
mod upstream;

pub use self::{answers::*, attachments::*, command::*, jobs::*, objects::*, server::*, slow_call::*, upstream::*};
