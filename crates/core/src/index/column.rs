use std::sync::Arc;

use super::Slot;

/// Values in a chunk, and nodes in a word of a `NodeSet`: chunk `n` lines up with word `n`.
pub const LANES: usize = usize::BITS as usize;
const CHUNKS_PER_PAGE: usize = 32;

type Page<T> = [Option<Arc<[T; LANES]>>; CHUNKS_PER_PAGE];

/// A value for every slot. Setting one copies one chunk and one page; a chunk of defaults takes no room.
#[derive(Clone, Default)]
pub struct Column<T> {
    pages: Arc<Vec<Arc<Page<T>>>>,
}

/// The positions of the bits that are set in one word.
pub fn lanes(mut word: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (word != 0).then(|| word.trailing_zeros() as usize % LANES)?;
        word &= word - 1;
        Some(lane)
    })
}

impl<T> Column<T> {
    pub fn chunk(&self, word: usize) -> Option<&[T; LANES]> {
        self.pages.get(word / CHUNKS_PER_PAGE)?[word % CHUNKS_PER_PAGE].as_deref()
    }

    /// `None` stands for the default.
    pub fn find(&self, slot: Slot) -> Option<&T> {
        Some(&self.chunk(slot / LANES)?[slot % LANES])
    }

    /// `change` must leave a default as it is.
    pub fn map(&self, change: impl Fn(&T) -> T) -> Self {
        let of_chunk = |chunk: &Arc<[T; LANES]>| Arc::new(chunk.each_ref().map(&change));
        let of_page = |page: &Arc<Page<T>>| Arc::new(page.each_ref().map(|chunk| chunk.as_ref().map(of_chunk)));
        Self { pages: Arc::new(self.pages.iter().map(of_page).collect()) }
    }

    /// Whether a change to the chunk would have to copy it.
    pub fn is_shared(&self, word: usize) -> bool {
        let Some(page) = self.pages.get(word / CHUNKS_PER_PAGE) else { return false };
        let chunk_is_shared = page[word % CHUNKS_PER_PAGE].as_ref().is_some_and(|chunk| Arc::strong_count(chunk) > 1);
        Arc::strong_count(&self.pages) > 1 || Arc::strong_count(page) > 1 || chunk_is_shared
    }

    pub fn is_empty(&self) -> bool {
        self.pages.iter().all(|page| page.iter().all(Option::is_none))
    }
}

impl<T: Blank> Column<T> {
    pub fn update<R>(&mut self, slot: Slot, change: impl FnOnce(&mut T) -> R) -> R {
        let (word, pages) = (slot / LANES, Arc::make_mut(&mut self.pages));
        if pages.len() <= word / CHUNKS_PER_PAGE {
            pages.resize_with(word / CHUNKS_PER_PAGE + 1, Arc::default);
        }
        let entry = &mut Arc::make_mut(&mut pages[word / CHUNKS_PER_PAGE])[word % CHUNKS_PER_PAGE];
        let chunk = Arc::make_mut(entry.get_or_insert_with(|| Arc::new(std::array::from_fn(|_| T::default()))));
        let outcome = change(&mut chunk[slot % LANES]);
        if chunk[slot % LANES].is_blank() && chunk.iter().all(T::is_blank) {
            *entry = None;
        }
        outcome
    }

    pub fn set(&mut self, slot: Slot, value: T) {
        self.update(slot, |held| *held = value);
    }
}

impl<T: Copy + Default> Column<T> {
    pub fn at(&self, slot: Slot) -> T {
        self.find(slot).copied().unwrap_or_default()
    }
}

impl<T> Column<Option<T>> {
    pub fn get(&self, slot: Slot) -> Option<&T> {
        self.find(slot)?.as_ref()
    }
}

/// A value that can tell when it is its type's default.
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
        assert_eq!((before.at(9000), before.is_empty(), column.is_empty()), (7, false, true));
    }
}
