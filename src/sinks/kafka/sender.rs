//! Produces each batch in one transaction, and keeps at it while the brokers are away.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::commits;
use super::messages::{self, Spool};
use crate::kafka::{Complaints, config, failure, is_lasting, refusal};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::crash;
use crate::support::outage::{CONNECT_TIME, Outage};

/// A key goes to the partition that Kafka's own client would choose.
const DEFAULTS: [(&str, &str); 3] =
    [("partitioner", "murmur2_random"), ("linger.ms", "2"), ("queue.buffering.max.kbytes", "65536")];
const POLL: Duration = Duration::from_millis(1);
/// After how long a silence the user is told.
const PATIENCE: Duration = Duration::from_secs(3);
/// The client's default for `transaction.timeout.ms`.
const TRANSACTION_MILLIS: u128 = 60_000;
/// A new cluster takes a while to choose who coordinates transactions, and an old transaction to be ended.
const TRIES_AT_START: usize = 4;

pub struct Sender {
    topic: Topic,
    id: String,
    /// Whether each transaction records its txid. Without a checkpoint none does, since no later run would look.
    is_recorded: bool,
    /// `None` after a failure.
    producer: Option<BaseProducer<Deliveries>>,
    outage: Outage,
}

/// Keeps the first failure to deliver.
#[derive(Default)]
struct Deliveries(Mutex<Option<KafkaError>>, Complaints);

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.1.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().get_or_insert_with(|| error.clone());
        }
    }
}

enum Failure {
    /// Nothing of the transaction will be committed.
    Aborted(KafkaError),
    /// The commit was asked for, and may have happened.
    InDoubt(KafkaError),
    Other(IoError),
}

impl Sender {
    /// Fences the checkpoint's earlier runs, and gives the txid that the topic has.
    pub fn start(topic: &Topic, checkpoint: Option<&str>) -> Result<(Sender, u64), IoError> {
        let run =
            checkpoint.map_or_else(|| format!("{:016x}", std::hash::RandomState::new().hash_one(())), str::to_owned);
        let id = format!("{}-{run}-{}", topic.option("transactional.id").unwrap_or("trq"), topic.name);
        let mut sender = Sender {
            topic: topic.clone(),
            id,
            is_recorded: checkpoint.is_some(),
            producer: None,
            outage: Outage::default(),
        };
        if sender.is_recorded {
            commits::create_if_missing(topic)?;
        }
        let sent = sender.fence(TRIES_AT_START)?;
        Ok((sender, sent))
    }

    fn cannot(&self, reason: &dyn std::fmt::Display) -> String {
        format!("cannot write {:?}: {reason}", self.topic)
    }

    /// Starts a new producer, which ends any transaction that is open under its id.
    fn fence(&mut self, tries: usize) -> Result<u64, IoError> {
        for _ in 0..tries {
            self.producer = None;
            let producer = config(&self.topic, &DEFAULTS)
                .set("transactional.id", &self.id)
                .create_with_context(Deliveries::default());
            let producer: BaseProducer<_> = producer.map_err(|error| failure(self.cannot(&error)))?;
            let trouble = match producer.init_transactions(CONNECT_TIME) {
                Err(error) if code_of(&error).is_some_and(is_lasting) => return Err(failure(self.cannot(&error))),
                Err(error) => self.cannot(&error),
                Ok(()) => match if self.is_recorded { commits::last_txid(&self.topic, &self.id) } else { Ok(0) } {
                    Ok(sent) => {
                        self.producer = Some(producer);
                        return Ok(sent);
                    }
                    // Before its first transaction, the run is still starting.
                    Err(error) if !self.outage.is_going_on() => return Err(error),
                    Err(error) => error.to_string(),
                },
            };
            self.outage.wait(&trouble);
        }
        let help = "there must be at least as many brokers as their `transaction.state.log.replication.factor` says";
        Err(refusal(self.cannot(&"no broker coordinates its transactions"), help))
    }

    /// With brokers that have answered all along, another try would take as long.
    fn check_time(&self, start: Instant) -> Result<(), IoError> {
        let limit = self.topic.option("transaction.timeout.ms").and_then(|it| it.parse().ok());
        if self.outage.is_going_on() || start.elapsed().as_millis() < limit.unwrap_or(TRANSACTION_MILLIS) {
            return Ok(());
        }
        let help = "raise `transaction.timeout.ms` in `options:`; with a checkpoint, `batch:` makes later ones smaller";
        Err(refusal(self.cannot(&"a batch takes longer to send than a transaction may last"), help))
    }

    pub fn send(&mut self, txid: u64, spool: &mut Spool) -> Result<(), IoError> {
        let start = Instant::now();
        while let Err(failed) = self.transact(txid, spool) {
            let error = match failed {
                Failure::Other(error) => return Err(error),
                Failure::InDoubt(error) if !self.is_recorded => {
                    return Err(failure(
                        self.cannot(&format_args!("it is not known whether its last batch arrived: {error}")),
                    ));
                }
                Failure::Aborted(error) | Failure::InDoubt(error) => error,
            };
            if code_of(&error).is_some_and(is_lasting) {
                // Or the open transaction would hold up the topic's consumers until it timed out.
                self.producer.take().map(|producer| producer.abort_transaction(PATIENCE));
                return Err(failure(self.cannot(&error)));
            }
            self.check_time(start)?;
            let trouble = self.cannot(&error);
            self.outage.wait(&trouble);
            if self.fence(usize::MAX)? >= txid && self.is_recorded {
                break;
            }
        }
        self.outage.end(&format_args!("Kafka at {}", self.topic.brokers));
        Ok(())
    }

    fn transact(&mut self, txid: u64, spool: &mut Spool) -> Result<(), Failure> {
        let Sender { topic, id, producer, outage, .. } = self;
        let producer = producer.as_ref().expect("fencing makes a producer");
        let mut transaction = Transaction { producer, topic, outage, progress: (Instant::now(), 0) };
        producer.begin_transaction().map_err(Failure::Aborted)?;
        for part in spool.parts() {
            let part = part.map_err(Failure::Other)?;
            let damaged = || Failure::Other(failure(format!("the checkpoint's messages for {topic:?} are damaged")));
            for [key, payload] in messages::parse(&part).ok_or_else(damaged)? {
                transaction
                    .produce(BaseRecord { key, payload, ..BaseRecord::to(&topic.name) })
                    .map_err(Failure::Aborted)?;
            }
        }
        if self.is_recorded {
            let txid = txid.to_string();
            let record = BaseRecord::to(commits::TOPIC).partition(0).key(id.as_bytes()).payload(txid.as_bytes());
            transaction.produce(record).map_err(Failure::Aborted)?;
        }
        // The library's own flush looks only ten times a second.
        while producer.in_flight_count() > 0 {
            transaction.wait().map_err(Failure::Aborted)?;
        }
        transaction.check().map_err(Failure::Aborted)?;
        crash::point("before a Kafka transaction is committed");
        transaction.commit().map_err(Failure::InDoubt)
    }
}

struct Transaction<'a> {
    producer: &'a BaseProducer<Deliveries>,
    topic: &'a Topic,
    outage: &'a mut Outage,
    /// When the number of messages on their way last changed, and that number.
    progress: (Instant, i32),
}

impl Transaction<'_> {
    fn produce(&mut self, mut record: BaseRecord<[u8], [u8]>) -> KafkaResult<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                Err((error, _)) => return self.wait().and(Err(error)),
            }
            self.wait()?;
        }
    }

    fn check(&self) -> KafkaResult<()> {
        self.producer.context().0.lock().take().map_or(Ok(()), Err)
    }

    fn wait(&mut self) -> KafkaResult<()> {
        self.producer.poll(POLL);
        let (since, count) = &mut self.progress;
        if std::mem::replace(count, self.producer.in_flight_count()) != *count {
            *since = Instant::now();
        } else if since.elapsed() > PATIENCE {
            self.tell_of_silence();
        }
        self.check()
    }

    fn tell_of_silence(&mut self) {
        let reason = self.producer.context().1.last().map_or("its brokers do not answer".into(), |(_, reason)| reason);
        self.outage.note(&format_args!("cannot write {:?}: {reason}", self.topic));
    }

    /// After a timeout, asking again takes up the same commit.
    fn commit(&mut self) -> KafkaResult<()> {
        loop {
            match self.producer.commit_transaction(PATIENCE) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() => self.tell_of_silence(),
                Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut)) => self.tell_of_silence(),
                outcome => return outcome,
            }
        }
    }
}

fn code_of(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    if let KafkaError::Transaction(error) = error { Some(error.code()) } else { error.rdkafka_error_code() }
}
