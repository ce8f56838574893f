//! States that are shared out by key among the processes of a cluster, and how one commit takes in all their changes.
//!
//! Each process has the keys that it owns: in its memory, or in its cache in front of the store. Only the leader locks the
//! stores, recovers and commits. A batch with txid 7 ends like this:
//!
//! ```text
//! leader                                  each follower
//! "end batch 7"                           lets the next batch see its writes
//! "stage 7"                               puts its changes into the store, where nobody sees them
//!                                     ←   a receipt
//! commits its own changes, the
//! receipts and the sources' positions     is already at batch 8
//! ```
//!
//! So the one transaction that decides in a single process still decides, and a follower can commit nothing. A follower
//! that cannot reach a store, such as an SQLite file, reads it through the leader and has the leader fetch its changes.
//!
//! Whoever needs a key that another process owns asks that process (`routed`).

mod follower;
mod leader;
mod protocol;
mod remote_store;
mod routed;

pub use self::follower::FollowerStates;
pub use self::leader::{Followers, RemoteVersion, SharedStores};
