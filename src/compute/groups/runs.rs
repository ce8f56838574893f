//! Finds the runs of rows that have one key, as in a file that is sorted by it or that has each user's events together.
//! Each run is then looked up once.

use super::same;

const SAMPLE_ROWS: usize = 128;

/// Room that is used again for each morsel.
#[derive(Default)]
pub struct Runs {
    keys: Vec<u64>,
    ids: Vec<u32>,
}

/// Whether over a third of the first rows have the key of the row before them.
pub fn are_common<const WIDTH: usize>(keys: &[[u64; WIDTH]]) -> bool {
    let pairs = keys.windows(2).take(SAMPLE_ROWS);
    3 * pairs.filter(|pair| same(&pair[0], &pair[1])).count() > SAMPLE_ROWS
}

impl Runs {
    /// Sets the id of each row. `keys` may not be empty. `look_up` is given the key of each run, and sets its id.
    #[inline(always)]
    pub fn assign<const WIDTH: usize>(
        &mut self,
        keys: &[[u64; WIDTH]],
        ids: &mut [u32],
        look_up: impl FnOnce(&[u64], &mut [u32]),
    ) {
        self.keys.resize(keys.len() * WIDTH, 0);
        let run_keys = self.keys.as_chunks_mut::<WIDTH>().0;
        // Every row writes its key, so that no branch depends on where runs end.
        let (mut run, mut previous) = (0, keys[0]);
        for (&key, id) in keys.iter().zip(&mut *ids) {
            run += usize::from(!same(&key, &previous));
            (run_keys[run], *id, previous) = (key, run as u32, key);
        }
        self.ids.resize(run + 1, 0);
        look_up(&self.keys[..(run + 1) * WIDTH], &mut self.ids);
        for id in ids {
            *id = self.ids[*id as usize];
        }
    }
}
