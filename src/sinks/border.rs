//! Old names.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{CommitMode, Publisher, SinkWriter, StdoutFormat, open_sink};
use crate::data::Field;
use crate::plan::endpoint::{FileSink, Sink};
use crate::plan::kafka::TopicSink;
use crate::support::IoError;

// BORDER: the checkpoint's recovery should say `sinks::SinkCheckpoint`.
pub use super::SinkCheckpoint as Membership;
// BORDER: exec, runtime, api and generated_tests should say `sinks::SinkWriter`.
pub use super::SinkWriter as Writer;
// BORDER: exec, runtime, api and generated_tests should say `formats::write::EncodedRows`.
pub use crate::formats::write::EncodedRows as Piece;
// BORDER: api should import `formats::write::columnar`.
pub use crate::formats::write::columnar;
// BORDER: cli should import these from `storage::output`.
pub use crate::storage::output::{remove_staged_files, replace_file};

type LiveSink = (Box<dyn SinkWriter>, Arc<dyn Publisher>);

// BORDER: runtime/{outputs,console}.rs should call `open_sink`, with one `CommitMode` for the run, for these three.
pub fn open(sink: &Sink, fields: &[Field], stdout: StdoutFormat) -> Result<Box<dyn SinkWriter>, IoError> {
    Ok(open_sink(sink, fields, CommitMode::AtEnd, stdout)?.writer)
}

pub fn open_live(sink: &FileSink, fields: &[Field], has_checkpoint: bool) -> Result<LiveSink, IoError> {
    let mode = if has_checkpoint { CommitMode::Checkpointed } else { CommitMode::EachBatch };
    let opened = open_sink(&Sink::File(sink.clone()), fields, mode, StdoutFormat::Csv)?;
    Ok((opened.writer, opened.publisher.expect("a live sink has a publisher")))
}

pub fn open_live_topic(sink: &TopicSink, fields: &[Field]) -> Result<LiveSink, IoError> {
    let opened = open_sink(&Sink::Kafka(sink.clone()), fields, CommitMode::EachBatch, StdoutFormat::Csv)?;
    Ok((opened.writer, opened.publisher.expect("a live sink has a publisher")))
}

// BORDER: runtime/outputs.rs should call the method.
pub fn until_closed(mut writer: Box<dyn SinkWriter>) -> Box<dyn SinkWriter> {
    writer.ignore_closed_pipe();
    writer
}

// BORDER: the runtime should ask `SinkWriter::has_streamed`; then delete these two, and the line in stream.rs that sets it.
pub(super) static HAS_STREAMED: AtomicBool = AtomicBool::new(false);

#[allow(dead_code)]
pub fn has_streamed() -> bool {
    HAS_STREAMED.load(Relaxed)
}
