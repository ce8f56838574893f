//! Feeds damaged programs and files to the parsers. Each must give a result or an error, and never panic.
//!
//! Random bytes are refused at once, and test little. So each input is a valid sample with a few words removed,
//! repeated or swapped, in a way that depends only on a seed. For a longer run, or with a count of 1 to repeat a
//! failure:
//!
//! ```text
//! TRQ_MUTANTS=200000 TRQ_FIRST_SEED=0 cargo test --lib fuzz_tests -- --nocapture
//! ```

mod mutate;
mod programs;
mod readers;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::generated_tests::setting;
use crate::runtime::on_threads;

/// Makes an input for each seed and checks it. `check` says whether the input was accepted.
fn fuzz(quick_count: u64, make: impl Fn(&mut Rng) -> Vec<u8> + Sync, check: impl Fn(&[u8], &mut Rng) -> bool + Sync) {
    let (first, count) = (setting("TRQ_FIRST_SEED", 0), setting("TRQ_MUTANTS", quick_count));
    let is_accepted = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let input = make(&mut random);
        catch_unwind(AssertUnwindSafe(|| check(&input, &mut random)))
            .unwrap_or_else(|_| panic!("seed {seed} fails on:\n{}", input.escape_ascii()))
    };
    let accepted = on_threads(Some(1), || (first..first + count).filter(is_accepted).count() as u64).unwrap();
    println!("{accepted} of {count} inputs were accepted");
    assert!(count < 100 || accepted > count / 20, "too few inputs get past the first checks");
}
