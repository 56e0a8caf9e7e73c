//! Storing equal values once, such as the spec that all the replicas of a workload have.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

/// The fewest new values between two sweeps, so that a small table is not swept all the time.
const MIN_SWEEP_INTERVAL: usize = 256;

/// Hands out one `Arc` for equal values. It holds them weakly, so none outlives its last user.
pub struct Interner<T> {
    /// Of two values with one hash, only the later is kept. The other is then no longer shared, which is harmless.
    by_hash: HashMap<u64, Weak<T>>,
    /// The size at which the entries of dropped values are next removed.
    next_sweep: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { by_hash: HashMap::default(), next_sweep: 0 }
    }
}

impl<T> Interner<T> {
    /// Returns the `Arc` of an equal value that is still in use, or else a new one.
    pub fn share(&mut self, value: T) -> Arc<T>
    where
        T: Hash + Eq,
    {
        self.share_with(value, |stored| stored, |value| value)
    }

    /// Like [`Self::share`], for a `T` that is derived from a key. `build` runs only if no value in use has that key.
    pub fn share_with<K: Hash + Eq>(&mut self, key: K, key_of: fn(&T) -> &K, build: impl FnOnce(K) -> T) -> Arc<T> {
        let hash = self.by_hash.hasher().hash_one(&key);
        if let Some(stored) = self.by_hash.get(&hash).and_then(Weak::upgrade)
            && *key_of(&stored) == key
        {
            return stored;
        }

        if self.by_hash.len() >= self.next_sweep {
            self.by_hash.retain(|_, stored| stored.strong_count() > 0);
            self.next_sweep = self.by_hash.len() * 5 / 4 + MIN_SWEEP_INTERVAL;
        }

        let value = Arc::new(build(key));
        self.by_hash.insert(hash, Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_what_is_in_use_and_forgets_the_rest() {
        let mut interner = Interner::default();
        let kept = interner.share(0);
        for number in 1..100_000 {
            interner.share(number);
        }
        assert!(Arc::ptr_eq(&kept, &interner.share(0)));
        assert!(interner.by_hash.len() < 300);
    }
}
