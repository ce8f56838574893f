//! Produces each batch in one transaction, and retries while the brokers are away.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::commits;
use super::messages::{self, Message, MessageSpool};
use crate::kafka::{ClientErrors, config, failure, failure_with_help, is_permanent};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::crash;
use crate::support::outage::{CONNECT_TIMEOUT, Outage};

/// A key goes to the partition that Kafka's own client would choose.
const DEFAULTS: [(&str, &str); 3] =
    [("partitioner", "murmur2_random"), ("linger.ms", "2"), ("queue.buffering.max.kbytes", "65536")];
const POLL_TIME: Duration = Duration::from_millis(1);
/// How long the brokers may be silent before the user is told.
const MAX_SILENCE: Duration = Duration::from_secs(3);
/// The client's default for `transaction.timeout.ms`.
const TRANSACTION_MILLIS: u128 = 60_000;
/// A new cluster takes a while to choose who coordinates transactions, and an old transaction to be ended.
const TRIES_AT_START: usize = 4;

pub struct TransactionalSender {
    topic: Topic,
    /// Kafka's `transactional.id`.
    id: String,
    /// Whether each transaction records its txid. Without a checkpoint none does, since no later run would look.
    records_txid: bool,
    /// `None` after a failure.
    producer: Option<BaseProducer<ClientErrors>>,
    outage: Outage,
}

enum SendFailure {
    /// Nothing of the transaction will be committed.
    Aborted(KafkaError),
    /// The commit was asked for, and may have happened.
    InDoubt(KafkaError),
    Other(IoError),
}

impl From<KafkaError> for SendFailure {
    fn from(error: KafkaError) -> SendFailure {
        SendFailure::Aborted(error)
    }
}

fn transactional_id(topic: &Topic, run: &str) -> String {
    format!("{}-{run}-{}", topic.option("transactional.id").unwrap_or("trq"), topic.name)
}

/// The txid that the topic has of a checkpoint. It creates nothing, and stops no producer.
pub fn sent_txid(topic: &Topic, checkpoint: &str) -> Result<u64, IoError> {
    if commits::exists(topic)? { commits::last_txid(topic, &transactional_id(topic, checkpoint)) } else { Ok(0) }
}

impl TransactionalSender {
    /// Fences the checkpoint's earlier runs, and gives the txid that the topic has.
    pub fn start(topic: &Topic, checkpoint: Option<&str>) -> Result<(TransactionalSender, u64), IoError> {
        let run = match checkpoint {
            Some(id) => id.to_owned(),
            None => format!("{:016x}", std::hash::RandomState::new().hash_one(())),
        };
        let id = transactional_id(topic, &run);
        let (topic, records_txid) = (topic.clone(), checkpoint.is_some());
        if records_txid {
            commits::create_if_missing(&topic)?;
        }
        let mut sender = TransactionalSender { topic, id, records_txid, producer: None, outage: Outage::default() };
        let sent = sender.fence(TRIES_AT_START)?;
        Ok((sender, sent))
    }

    fn cannot_write(&self, reason: &dyn std::fmt::Display) -> String {
        format!("cannot write {:?}: {reason}", self.topic)
    }

    /// Starts a new producer, which ends any transaction that is open under its id. Gives the txid that the topic has.
    fn fence(&mut self, tries: usize) -> Result<u64, IoError> {
        for _ in 0..tries {
            self.producer = None;
            let producer = config(&self.topic, &DEFAULTS)
                .set("transactional.id", &self.id)
                .create_with_context(ClientErrors::default());
            let producer: BaseProducer<_> = producer.map_err(|error| failure(self.cannot_write(&error)))?;
            let reason = match producer.init_transactions(CONNECT_TIMEOUT) {
                Err(error) if code_of(&error).is_some_and(is_permanent) => {
                    return Err(failure(self.cannot_write(&error)));
                }
                Err(error) => self.cannot_write(&error),
                Ok(()) => match self.last_txid() {
                    Ok(sent) => {
                        self.producer = Some(producer);
                        return Ok(sent);
                    }
                    // Before its first transaction, the run is still starting.
                    Err(error) if !self.outage.is_ongoing() => return Err(error),
                    Err(error) => error.to_string(),
                },
            };
            self.outage.wait(&reason)?;
        }
        let help = "there must be at least as many brokers as their `transaction.state.log.replication.factor` says";
        Err(failure_with_help(self.cannot_write(&"no broker coordinates its transactions"), help))
    }

    fn last_txid(&self) -> Result<u64, IoError> {
        if self.records_txid { commits::last_txid(&self.topic, &self.id) } else { Ok(0) }
    }

    /// Gives up on a transaction that timed out although the brokers answered, since another try would take as long.
    fn check_timeout(&self, start: Instant) -> Result<(), IoError> {
        let limit = self.topic.option("transaction.timeout.ms").and_then(|text| text.parse().ok());
        if self.outage.is_ongoing() || start.elapsed().as_millis() < limit.unwrap_or(TRANSACTION_MILLIS) {
            return Ok(());
        }
        let help = "raise `transaction.timeout.ms` in `options:`; with a checkpoint, `batch:` makes later ones smaller";
        Err(failure_with_help(self.cannot_write(&"a batch takes longer to send than a transaction may last"), help))
    }

    pub fn send(&mut self, txid: u64, spool: &mut MessageSpool) -> Result<(), IoError> {
        let start = Instant::now();
        while let Err(failed) = self.transact(txid, spool) {
            let error = match failed {
                SendFailure::Other(error) => return Err(error),
                SendFailure::InDoubt(error) if !self.records_txid => {
                    let reason = format!("it is not known whether its last batch arrived: {error}");
                    return Err(failure(self.cannot_write(&reason)));
                }
                SendFailure::Aborted(error) | SendFailure::InDoubt(error) => error,
            };
            if code_of(&error).is_some_and(is_permanent) {
                if let Some(producer) = self.producer.take() {
                    // An open transaction would hold up the topic's consumers until it timed out.
                    let _ = producer.abort_transaction(MAX_SILENCE);
                }
                return Err(failure(self.cannot_write(&error)));
            }
            self.check_timeout(start)?;
            let reason = self.cannot_write(&error);
            self.outage.wait(&reason)?;
            let sent = self.fence(usize::MAX)?;
            if self.records_txid && sent >= txid {
                break;
            }
        }
        self.outage.end(&format_args!("Kafka at {}", self.topic.brokers));
        Ok(())
    }

    fn transact(&mut self, txid: u64, spool: &mut MessageSpool) -> Result<(), SendFailure> {
        let TransactionalSender { topic, id, producer, outage, .. } = self;
        let producer = producer.as_ref().expect("fencing makes a producer");
        let mut transaction = Transaction { producer, topic, outage, in_flight: 0, last_progress: Instant::now() };
        producer.begin_transaction()?;
        for part in spool.parts() {
            let part = part.map_err(SendFailure::Other)?;
            let damaged =
                || SendFailure::Other(failure(format!("the checkpoint's messages for {topic:?} are damaged")));
            for Message { headers, key, value } in messages::parse(&part).ok_or_else(damaged)? {
                let mut record = BaseRecord { key, payload: value, ..BaseRecord::to(&topic.name) };
                for (key, value) in headers {
                    record.headers = Some(record.headers.unwrap_or_default().insert(Header { key, value }));
                }
                transaction.produce(record)?;
            }
        }
        if self.records_txid {
            let txid = txid.to_string();
            let record = BaseRecord::to(commits::TOPIC).partition(0).key(id.as_bytes()).payload(txid.as_bytes());
            transaction.produce(record)?;
        }
        // The library's own flush looks only ten times a second.
        while producer.in_flight_count() > 0 {
            transaction.poll()?;
        }
        transaction.check_deliveries()?;
        crash::point("before a Kafka transaction is committed");
        transaction.commit().map_err(SendFailure::InDoubt)
    }
}

struct Transaction<'a> {
    producer: &'a BaseProducer<ClientErrors>,
    topic: &'a Topic,
    outage: &'a mut Outage,
    /// How many messages were on their way at the last poll, and when that number last changed.
    in_flight: i32,
    last_progress: Instant,
}

impl Transaction<'_> {
    fn produce(&mut self, mut record: BaseRecord<[u8], [u8]>) -> KafkaResult<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                // A failed delivery, if there is one, says more than this error.
                Err((error, _)) => return self.poll().and(Err(error)),
            }
            self.poll()?;
        }
    }

    fn check_deliveries(&self) -> KafkaResult<()> {
        match self.producer.context().first_failed_delivery.lock().take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn poll(&mut self) -> KafkaResult<()> {
        self.producer.poll(POLL_TIME);
        let in_flight = self.producer.in_flight_count();
        if in_flight != self.in_flight {
            (self.in_flight, self.last_progress) = (in_flight, Instant::now());
        } else if self.last_progress.elapsed() > MAX_SILENCE {
            self.report_silence();
        }
        self.check_deliveries()
    }

    fn report_silence(&mut self) {
        let last_error = self.producer.context().last.lock().clone();
        let reason = last_error.map_or("its brokers do not answer".into(), |(_, reason)| reason);
        self.outage.note(&format_args!("cannot write {:?}: {reason}", self.topic));
    }

    /// After a timeout, asking again takes up the same commit.
    fn commit(&mut self) -> KafkaResult<()> {
        loop {
            match self.producer.commit_transaction(MAX_SILENCE) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() => self.report_silence(),
                Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut)) => self.report_silence(),
                outcome => return outcome,
            }
        }
    }
}

fn code_of(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    if let KafkaError::Transaction(error) = error { Some(error.code()) } else { error.rdkafka_error_code() }
}
