//! A value for every node, in an array that is cheap to clone and then to change.
//!
//! The values are stored in chunks, and the chunks in pages. Clones share both until one of them makes a change.

use std::sync::Arc;

use super::Slot;

/// The number of values in a chunk, which is also the number of nodes in one word of a `NodeSet`. So chunk `n` lines
/// up with word `n`. A node's position within its chunk or word is its lane.
pub const LANES: usize = usize::BITS as usize;
const CHUNKS_PER_PAGE: usize = 32;

type ChunkPage<T> = [Option<Arc<[T; LANES]>>; CHUNKS_PER_PAGE];

/// A value for every slot, which is a node's number. Setting one copies one chunk and one page; a chunk of default
/// values is not stored.
#[derive(Clone, Default)]
pub struct Column<T> {
    pages: Arc<Vec<Arc<ChunkPage<T>>>>,
}

/// The positions of the bits that are set in one word.
pub fn lanes(mut word: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if word == 0 {
            return None;
        }
        // `% LANES` shows the compiler that the lane is in range, which spares callers a bounds check.
        let lane = word.trailing_zeros() as usize % LANES;
        word &= word - 1;
        Some(lane)
    })
}

impl<T> Column<T> {
    /// The values of the nodes in one word of a `NodeSet`, or `None` if they all have the default.
    pub fn chunk(&self, word: usize) -> Option<&[T; LANES]> {
        self.pages.get(word / CHUNKS_PER_PAGE)?[word % CHUNKS_PER_PAGE].as_deref()
    }

    /// The slot's value, or `None` if its whole chunk has the default.
    pub fn find(&self, slot: Slot) -> Option<&T> {
        Some(&self.chunk(slot / LANES)?[slot % LANES])
    }

    /// Whether every slot has the default value.
    pub fn is_empty(&self) -> bool {
        self.pages.iter().all(|page| page.iter().all(Option::is_none))
    }
}

impl<T: Blank> Column<T> {
    /// Changes the slot's value in place, after copying whatever a clone still shares. Returns what `change` returns.
    pub fn update<R>(&mut self, slot: Slot, change: impl FnOnce(&mut T) -> R) -> R {
        let word = slot / LANES;
        let lane = slot % LANES;
        let page_index = word / CHUNKS_PER_PAGE;

        let pages = Arc::make_mut(&mut self.pages);
        if pages.len() <= page_index {
            pages.resize_with(page_index + 1, Arc::default);
        }
        let page = Arc::make_mut(&mut pages[page_index]);
        let entry = &mut page[word % CHUNKS_PER_PAGE];
        let chunk = Arc::make_mut(entry.get_or_insert_with(|| Arc::new(std::array::from_fn(|_| T::default()))));

        let result = change(&mut chunk[lane]);
        if chunk[lane].is_blank() && chunk.iter().all(T::is_blank) {
            *entry = None;
        }
        result
    }

    pub fn set(&mut self, slot: Slot, value: T) {
        self.update(slot, |held| *held = value);
    }
}

impl<T: Copy + Default> Column<T> {
    /// The slot's value, which is the default if none was set.
    pub fn at(&self, slot: Slot) -> T {
        self.find(slot).copied().unwrap_or_default()
    }
}

impl<T> Column<Option<T>> {
    /// The slot's value, if it has one.
    pub fn get(&self, slot: Slot) -> Option<&T> {
        self.find(slot)?.as_ref()
    }
}

/// A value that can tell whether it is its type's default, so that a column can drop a chunk of such values.
pub trait Blank: Clone + Default {
    fn is_blank(&self) -> bool;
}

impl Blank for i64 {
    fn is_blank(&self) -> bool {
        *self == 0
    }
}

impl<T: Clone> Blank for Option<T> {
    fn is_blank(&self) -> bool {
        self.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_is_unaffected_and_defaults_take_no_room() {
        let mut column = Column::default();
        column.set(9000, 7i64);
        let before = column.clone();
        column.set(9000, 0);
        assert_eq!(before.at(9000), 7);
        assert!(!before.is_empty());
        assert!(column.is_empty());
    }
}
