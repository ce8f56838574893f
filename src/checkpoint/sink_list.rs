//! Notices a sink that misses rows, because the checkpoint has committed batches without it.
//!
//! A checkpoint has one position for each source, so two programs that share one take each other's rows. To notice
//! that, it lists every sink that it has had, each with the txid after which a run left it out:
//!
//! | A run writes | Batches | The list afterwards | Outcome |
//! | --- | --- | --- | --- |
//! | `errors.txt` | 1 and 2 | `errors.txt` | |
//! | `slow.txt` | 3 | `errors.txt` left at 2, `slow.txt` | A warning: `slow.txt` misses batches 1 and 2. |
//! | `errors.txt` | | The same | Refused: `errors.txt` would have a gap where batch 3 belongs. |

use super::RunSpec;
use super::metadata::RegisteredSink;
use super::refusals::{self, Refusals};
use crate::sinks::SinkIdentity;

pub struct SinkListUpdate {
    /// `None` if the stored list is right as it is.
    pub new_list: Option<Vec<RegisteredSink>>,
    pub warnings: Vec<String>,
}

/// `stored` is `None` in a checkpoint that is new, or was written before sinks were listed. Such a checkpoint knows only
/// `recorded_names`, the sinks that have had rows, and so any sink of the program may have been there all along.
pub fn plan_update<'a>(
    stored: Option<Vec<RegisteredSink>>,
    recorded_names: impl Iterator<Item = &'a String>,
    spec: &RunSpec,
    txid: u64,
    refused: &mut Refusals,
) -> SinkListUpdate {
    let mut unmatched = match &stored {
        Some(stored) => stored.clone(),
        None => recorded_names
            .map(|name| RegisteredSink { written: name.clone(), name: name.clone(), left_at: None })
            .collect(),
    };
    let (mut list, mut warnings) = (Vec::new(), Vec::new());
    for sink in spec.sink_identities {
        let entry = find(&unmatched, sink, spec.sink_identities).map(|position| unmatched.remove(position));
        let last_txid = entry.map(|entry| entry.left_at.unwrap_or(txid));
        match last_txid {
            None if stored.is_some() && txid > 0 => warnings.push(refusals::new_sink_warning(sink, txid)),
            Some(since) if since < txid && !spec.accepts_change => {
                // Standard output holds no earlier rows that a gap could spoil, and is often added just to have a look.
                if sink.prints() {
                    warnings.push(refusals::returning_sink_warning(sink, since, txid));
                } else {
                    refused.acceptable.push(refusals::sink_missed_rows(sink, since, txid));
                }
            }
            _ => {}
        }
        list.push(RegisteredSink { written: sink.written.clone(), name: sink.name.clone(), left_at: None });
    }
    for mut left_out in unmatched {
        left_out.left_at.get_or_insert(txid);
        list.push(left_out);
    }
    let new_list = if stored.as_ref() == Some(&list) { None } else { Some(list) };
    SinkListUpdate { new_list, warnings }
}

/// A sink is known by its path as written. Failing that it is known by the path's value, so that `"out.csv"` may
/// become `$out`, unless another of the program's sinks is written as that entry is.
fn find(entries: &[RegisteredSink], sink: &SinkIdentity, all: &[SinkIdentity]) -> Option<usize> {
    if let Some(position) = entries.iter().position(|entry| entry.written == sink.written) {
        return Some(position);
    }
    let is_free = |entry: &RegisteredSink| all.iter().all(|other| other.written != entry.written);
    entries.iter().position(|entry| entry.name == sink.name && is_free(entry))
}
