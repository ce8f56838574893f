//! Seeded choices. They take `&self`, so that several can be made within one `format!`.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Random(RefCell<fastrand::Rng>);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn within(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().u32(*range.start() as u32..=*range.end() as u32) as usize
    }

    pub fn below(&self, end: usize) -> usize {
        self.within(0..=end - 1)
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn pick_any<T>(&self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.shuffled(choices).pop()
    }

    pub fn weighted<T: Clone>(&self, choices: &[(usize, T)]) -> T {
        let mut left = self.below(choices.iter().map(|(weight, _)| weight).sum());
        for (weight, choice) in choices {
            if left < *weight {
                return choice.clone();
            }
            left -= weight;
        }
        unreachable!("the number drawn is below the sum of the weights")
    }

    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        for last in 1..items.len() {
            items.swap(last, self.within(0..=last));
        }
        items
    }

    /// From one to `most` of the items, in any order.
    pub fn some_of<T: Clone>(&self, items: &[T], most: usize) -> Vec<T> {
        self.shuffled(items).into_iter().take(self.within(1..=most)).cloned().collect()
    }

    pub fn several<T>(&self, count: RangeInclusive<usize>, make: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(make).take(self.within(count)).collect()
    }
}
