//! Tells callers apart, so that they can take turns.
//!
//! A caller is the user of a call's token, or else the client certificate of its connection, or else the connection
//! itself. An address would not do, since many callers can share one: behind a proxy, a mesh or NAT, or on loopback.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use dashmap::DashMap;

tokio::task_local! {
    /// The caller of the call that this task serves. A request's extensions would cost each call an allocation.
    static CURRENT: CallerId;
}

/// Whose a call is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallerId {
    /// The name of an authenticated Kubernetes user.
    User(Arc<str>),
    /// A verified client certificate, in DER.
    Certificate(Arc<[u8]>),
    /// The address and port of an anonymous peer.
    Connection(SocketAddr),
    /// This process itself, as when a command answers without a server.
    Local,
}

impl CallerId {
    /// The caller on whose behalf the current task runs.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or(Self::Local)
    }

    /// Runs the future on this caller's behalf.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }
}

/// Some state for each caller that has a call under way. A caller's entry is dropped with its last call, so the table
/// is no larger than the number of calls.
#[derive(Default)]
pub struct CallerTable<T>(Arc<DashMap<CallerId, Entry<T>>>);

#[derive(Default)]
struct Entry<T> {
    calls: usize,
    state: Arc<T>,
}

impl<T: Default> CallerTable<T> {
    /// Counts a call of the current caller until the result is dropped.
    pub fn enter(&self) -> CallerGuard<T> {
        let caller = CallerId::current();
        let mut entry = self.0.entry(caller.clone()).or_default();
        let other_calls = entry.calls;
        entry.calls += 1;
        CallerGuard { table: self.0.clone(), caller, state: entry.state.clone(), other_calls }
    }

    pub fn caller_count(&self) -> usize {
        self.0.len()
    }
}

/// One call's hold on its caller's entry. It dereferences to the caller's state.
pub struct CallerGuard<T> {
    table: Arc<DashMap<CallerId, Entry<T>>>,
    caller: CallerId,
    state: Arc<T>,
    /// How many calls the caller already had in the table when this one entered.
    pub other_calls: usize,
}

impl<T> Deref for CallerGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

impl<T> Drop for CallerGuard<T> {
    fn drop(&mut self) {
        self.table.remove_if_mut(&self.caller, |_, entry| {
            entry.calls -= 1;
            entry.calls == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_caller_has_one_entry_for_as_long_as_it_has_calls() {
        let table = CallerTable::<()>::default();
        let enter = async |user: &str| CallerId::User(user.into()).scope(async { table.enter() }).await;
        let first = enter("ann").await;
        let second = enter("ann").await;
        let other = enter("bob").await;
        assert_eq!([first.other_calls, second.other_calls, other.other_calls], [0, 1, 0]);

        drop([first, other]);
        assert_eq!(table.caller_count(), 1);
        drop(second);
        assert_eq!(table.caller_count(), 0);
    }
}
