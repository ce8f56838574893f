//! How much a client may ask of the server. The manual lists these.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// The request line and the headers.
    pub head_bytes: usize,
    pub body_bytes: usize,
    /// For a request's head, counted from when the connection fell idle, and again for its body.
    pub read_time: Duration,
    /// The least time that a client has to take an answer, if it goes on reading.
    pub send_time: Duration,
    /// How long a client may take none of its answer, and how long while the room for answers is running out.
    pub stall_time: Duration,
    pub crowded_stall_time: Duration,
    /// All the answers that are being written or sent, in memory and on disk.
    pub answer_bytes: u64,
    /// How many queries run at once.
    pub queries: usize,
    /// How long a query waits for one of those to end.
    pub queue_time: Duration,
    pub query_time: Duration,
}

pub const LIMITS: Limits = Limits {
    connections: 512,
    head_bytes: 128 << 10,
    body_bytes: 1 << 20,
    read_time: Duration::from_secs(30),
    send_time: Duration::from_secs(150),
    stall_time: Duration::from_secs(30),
    crowded_stall_time: Duration::from_secs(2),
    answer_bytes: 4 << 30,
    queries: 32,
    queue_time: Duration::from_secs(2),
    query_time: Duration::from_secs(30),
};

impl Limits {
    /// The longest that one request may last, from end to end.
    pub fn request_time(&self) -> Duration {
        2 * self.read_time + self.queue_time + self.query_time + self.send_time
    }
}
