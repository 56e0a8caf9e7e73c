//! Raises the process's limit on open files, which is often only 1,024, to what the limit on connections needs.

/// The most connections that a replica's gRPC listeners have together, if the system allows that many.
const MAX_CONNECTIONS: u64 = 10_000;
/// These are kept for the admin port, the source, token reviews and certificate files.
const OTHER_DESCRIPTORS: u64 = 512;

/// Raises the soft limit, and returns how many gRPC connections it has room for.
pub fn make_room_for_connections() -> usize {
    let wanted = MAX_CONNECTIONS + OTHER_DESCRIPTORS;
    let limit = match rlimit::increase_nofile_limit(wanted) {
        Ok(limit) => limit,
        Err(error) => {
            tracing::warn!(%error, "cannot raise the limit on open files");
            return MAX_CONNECTIONS as usize;
        }
    };
    if limit >= wanted {
        return MAX_CONNECTIONS as usize;
    }

    let max_connections = limit - OTHER_DESCRIPTORS.min(limit / 2);
    tracing::warn!(limit, wanted, max_connections, "the hard limit on open files allows fewer connections than usual");
    max_connections as usize
}
