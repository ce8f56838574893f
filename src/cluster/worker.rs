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

use super::mesh::Streams;
use super::message::{Addressed, Message};

pub enum Command {
    Send(Message),
    /// This process has sent all that comes before the next barrier.
    Advance,
}

pub trait Recipient: 'static {
    /// It may give a parcel to send in answer.
    fn receive(&self, parcel: Message) -> Option<Message>;

    /// So many barriers are behind all the processes.
    fn passed(&self, barriers: u64);
}

/// Runs until the commands end, and the other processes have ended theirs. Its thread must be unparked for each command.
pub fn run(index: usize, streams: Streams, commands: &Receiver<Command>, recipient: impl Recipient) -> io::Result<()> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), None);
    let (mut builders, _threads) = initialize_networking_from_sockets(local, streams, index, 1, hooks)?;
    // Without a clock it would never park.
    let mut worker =
        Worker::new(WorkerConfig::default(), Allocator::Tcp(builders.remove(0).build()), Some(Instant::now()));
    let answers = Rc::new(RefCell::new(Vec::new()));
    let answered = answers.clone();
    let mut input = worker.dataflow::<u64, _, _>(|scope| {
        let (input, parcels) = scope.new_input::<Message>();
        parcels.sink(DistributorPact(|_| Addressed), "Inbox", move |(parcels, frontier)| {
            parcels.for_each(|_, parcel| answered.borrow_mut().extend(recipient.receive(std::mem::take(parcel))));
            recipient.passed(frontier.frontier().first().copied().unwrap_or(u64::MAX));
        });
        input
    });
    loop {
        answers.take().into_iter().for_each(|mut parcel| input.send_batch(&mut parcel));
        match commands.try_recv() {
            Ok(Command::Send(mut parcel)) => input.send_batch(&mut parcel),
            Ok(Command::Advance) => input.advance_to(input.time() + 1),
            Err(TryRecvError::Empty) => _ = worker.step_or_park(None),
            Err(TryRecvError::Disconnected) => break,
        }
    }
    input.close();
    while worker.step_or_park(None) {}
    Ok(())
}
