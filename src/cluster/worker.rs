//! This process's timely worker. Its dataflow is one exchange, and its time counts barriers: once the frontier has passed
//! one, every process has reached it and all that they sent before has arrived.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use timely::WorkerConfig;
use timely::communication::Hooks;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::{Allocator, ProcessBuilder};
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::operators::core::Input;
use timely::dataflow::operators::generic::Operator;
use timely::worker::Worker;

use super::mesh::PeerStreams;
use super::message::{Message, RouteByAddress};

pub enum WorkerCommand {
    Send(Message),
    /// This process has sent all that comes before the next barrier.
    ReachBarrier,
}

pub trait MessageHandler: 'static {
    /// It may return a message to send in reply.
    fn receive(&self, message: Message) -> Option<Message>;

    /// Every process has now passed this many barriers.
    fn set_passed_barriers(&self, count: u64);
}

/// Runs until the channel of commands is closed here and in every other process. Whoever sends a command must also
/// unpark this thread.
pub fn run(
    index: usize,
    streams: PeerStreams,
    commands: &Receiver<WorkerCommand>,
    handler: impl MessageHandler,
) -> io::Result<()> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), None);
    let (mut builders, _threads) = initialize_networking_from_sockets(local, streams, index, 1, hooks)?;
    // Without a clock the worker would never park.
    let mut worker =
        Worker::new(WorkerConfig::default(), Allocator::Tcp(builders.remove(0).build()), Some(Instant::now()));
    let replies = Rc::new(RefCell::new(Vec::new()));
    let queued_replies = replies.clone();
    let mut input = worker.dataflow::<u64, _, _>(|scope| {
        let (input, messages) = scope.new_input::<Message>();
        messages.sink(DistributorPact(|_| RouteByAddress), "Inbox", move |(messages, frontier)| {
            messages.for_each(|_, message| {
                if let Some(reply) = handler.receive(std::mem::take(message)) {
                    queued_replies.borrow_mut().push(reply);
                }
            });
            // The frontier is empty once every process has closed its input.
            handler.set_passed_barriers(frontier.frontier().first().copied().unwrap_or(u64::MAX));
        });
        input
    });
    loop {
        for mut reply in replies.take() {
            input.send_batch(&mut reply);
        }
        match commands.try_recv() {
            Ok(WorkerCommand::Send(mut message)) => input.send_batch(&mut message),
            Ok(WorkerCommand::ReachBarrier) => input.advance_to(input.time() + 1),
            Err(TryRecvError::Empty) => {
                worker.step_or_park(None);
            }
            Err(TryRecvError::Disconnected) => break,
        }
    }
    input.close();
    while worker.step_or_park(None) {}
    Ok(())
}
