use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

/// Hands out one `Arc` for equal values. It holds them weakly, so none outlives its last user.
pub struct Interner<T> {
    by_hash: HashMap<u64, Weak<T>>,
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { by_hash: HashMap::default(), sweep_at: 0 }
    }
}

impl<T> Interner<T> {
    pub fn share(&mut self, value: T) -> Arc<T>
    where
        T: Hash + Eq,
    {
        self.share_with(value, |held| held, |value| value)
    }

    /// For a `T` that is derived from a `K`: `build` runs only for a new key.
    pub fn share_with<K: Hash + Eq>(&mut self, key: K, key_of: fn(&T) -> &K, build: impl FnOnce(K) -> T) -> Arc<T> {
        let hash = self.by_hash.hasher().hash_one(&key);
        if let Some(held) = self.by_hash.get(&hash).and_then(Weak::upgrade).filter(|held| *key_of(held) == key) {
            return held;
        }
        if self.by_hash.len() >= self.sweep_at {
            self.by_hash.retain(|_, held| held.strong_count() > 0);
            self.sweep_at = self.by_hash.len() * 5 / 4 + 256;
        }
        let fresh = Arc::new(build(key));
        self.by_hash.insert(hash, Arc::downgrade(&fresh));
        fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_what_is_in_use_and_forgets_the_rest() {
        let mut pool = Interner::default();
        let kept = pool.share(0);
        (1..100_000).for_each(|number| drop(pool.share(number)));
        assert!(Arc::ptr_eq(&kept, &pool.share(0)));
        assert!(pool.by_hash.len() < 300);
    }
}
