//! A compiled program, and its one run.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use super::context::ProgramContext;
use super::delivery::Gathering;
use super::{BoxError, Error, delivery};
use crate::formats::write::columnar;
use crate::plan::distribution::Topology;
use crate::runtime::{self, Console, ExplainOptions, RunControl, RunOptions};
use crate::support::diagnostic::Diagnostic;

/// A program that [`Engine::compile`](crate::Engine::compile) has checked.
///
/// It runs once, since it was compiled against its files and its checkpoint as they then were. Its **output** is the
/// rows that the command would print.
#[must_use]
pub struct Program {
    /// `None` only in `drop`.
    compiled: Option<runtime::Program>,
    context: ProgramContext,
    control: Arc<RunControl>,
    drains: bool,
    accepts_change: bool,
}

impl Program {
    pub(super) fn new(compiled: runtime::Program, context: ProgramContext) -> Program {
        Program { compiled: Some(compiled), context, control: Arc::default(), drains: false, accepts_change: false }
    }

    fn compiled(&self) -> &runtime::Program {
        self.compiled.as_ref().expect("the program has not been dropped")
    }

    /// The fields of its output, if it has one. Strings are `LargeUtf8`, and lists are `LargeList`.
    pub fn schema(&self) -> Option<SchemaRef> {
        let output = self.compiled().logical.destinations().find(|destination| destination.sink.prints())?;
        Some(columnar::schema(&output.fields))
    }

    /// Its plan, as `trq explain` prints it. The layout may change between releases.
    ///
    /// ```
    /// let plan = trq::Engine::new().compile("from range(9) | aggregate sum(n)")?.explain()?;
    /// assert!(plan.contains("partial aggregate"));
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn explain(&self) -> Result<String, Error> {
        self.plans(ExplainOptions::default())
    }

    /// As `trq explain` with these flags, and with its estimates of rows. To be analyzed, its inputs must be fed.
    ///
    /// ```
    /// let mut options = trq::ExplainOptions::default();
    /// (options.format, options.analyze) = (trq::ExplainFormat::Json, true);
    /// let plan = trq::Engine::new().compile("from range(9) | filter n > 1")?.explain_with(options)?;
    /// assert!(plan.contains(r#""rows": 7"#));
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn explain_with(mut self, options: ExplainOptions) -> Result<String, Error> {
        let compiled = self.compiled.as_mut().expect("the program has not been dropped");
        self.context.on_threads(|| {
            options.validate()?;
            compiled.gather_all_statistics();
            Ok(())
        })?;
        self.plans(options)
    }

    fn plans(&self, options: ExplainOptions) -> Result<String, Error> {
        let context = &self.context;
        let peeks = |lines: &[u8]| context.peek(lines);
        context.on_threads(|| {
            runtime::explain(
                self.compiled(),
                &context.rules(),
                options,
                Topology::ONE_PROCESS,
                &peeks,
                context.settings(),
                None,
            )
        })
    }

    /// What `trq check` prints: the fields of its sources, outputs and queries. All that a run would refuse goes to the
    /// listener, as warnings. Nothing is locked or changed.
    pub fn check(&self) -> Result<String, Error> {
        let (text, warnings) =
            self.context.on_threads(|| Ok(runtime::check(self.compiled(), &self.context.rules())))?;
        for warning in &warnings {
            self.context.warn(warning);
        }
        Ok(text)
    }

    /// Gives an [input](crate::Engine::input) its rows, which must have the fields that were declared.
    ///
    /// The run takes them as it needs them, so they may come from a `RecordBatchReader` or a channel. They are one
    /// batch of the program, unless it says `input("NAME", batch: N)`.
    pub fn feed<I>(self, name: &str, batches: I) -> Result<Program, Error>
    where
        I: IntoIterator<Item = Result<RecordBatch, ArrowError>>,
        I::IntoIter: Send + 'static,
    {
        let feeds = &self.compiled().parsed.registry.feeds;
        let Some(feed) = feeds.iter().find(|feed| feed.name == name) else {
            let error = Diagnostic::new(format!("there is no input `{name}`"))
                .suggest(name, feeds.iter().map(|feed| feed.name.as_str()));
            return Err(self.context.misuse(error.help("declare it with `Engine::input`")));
        };
        let earlier = feed.batches.lock().replace(Box::new(batches.into_iter()));
        if earlier.is_some() {
            let error = Diagnostic::new(format!("the input `{name}` is fed twice"));
            return Err(self.context.misuse(error.help("chain the two iterators")));
        }
        Ok(self)
    }

    /// Treats the input as complete, as `--drain` does: unfinished last lines are read, and open windows emitted.
    pub fn drain(mut self) -> Program {
        self.drains = true;
        self
    }

    /// Goes on after a change that the checkpoint would refuse, as `--accept-change` does.
    pub fn accept_change(mut self) -> Program {
        self.accepts_change = true;
        self
    }

    /// A way to end the run from another thread, or from the closure of [`Program::run_with`].
    pub fn stopper(&self) -> Stopper {
        if self.compiled().is_live() { Stopper(Some(self.control.clone())) } else { Stopper(None) }
    }

    /// Runs every pipeline until its input ends, and gives the whole output, in order. No record batch is empty.
    pub fn run(self) -> Result<Vec<RecordBatch>, Error> {
        let mut batches = Vec::new();
        self.run_with(|_, batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(batches)
    }

    /// Runs it, and gives `take` the output as it comes, in order and on this thread, with the txid of its batch.
    ///
    /// A batch commits only after `take` has had all of its rows. An error from `take` ends the run without
    /// committing that batch.
    ///
    /// ```
    /// let mut sizes = Vec::new();
    /// trq::Engine::new().compile("from range(5, batch: 3)")?.run_with(|txid, rows| {
    ///     sizes.push((txid, rows.num_rows()));
    ///     Ok(())
    /// })?;
    /// assert_eq!(sizes, [(1, 3), (2, 2)]);
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn run_with(self, mut take: impl FnMut(u64, RecordBatch) -> Result<(), BoxError>) -> Result<(), Error> {
        self.deliver(Gathering::Nothing, |txid, batches| batches.into_iter().try_for_each(|batch| take(txid, batch)))
    }

    /// As [`Program::run_with`], but `take` gets all the rows of a batch in one call. Only a batch whose rows are more
    /// than 16 MiB, or come over more than 200 ms, is handed over in parts.
    pub fn run_in_batches(self, take: impl FnMut(u64, Vec<RecordBatch>) -> Result<(), BoxError>) -> Result<(), Error> {
        self.deliver(Gathering::Batches, take)
    }

    fn deliver(
        self,
        gathering: Gathering,
        take: impl FnMut(u64, Vec<RecordBatch>) -> Result<(), BoxError>,
    ) -> Result<(), Error> {
        if self.compiled().logical.sinks.is_empty() {
            let error = Diagnostic::new("the program has no pipeline to run");
            return Err(self
                .context
                .misuse(error.help("ask one of its queries with `trq.query` in Python, or `Engine::query` in Rust")));
        }
        let run = |console: &dyn Console| {
            let options = RunOptions {
                link: None,
                rules: self.context.rules(),
                console,
                settings: self.context.settings(),
                drains: self.drains,
                accepts_change: self.accepts_change,
                is_quiet: false,
                query: None,
                listener: None,
                control: self.control.clone(),
                notify: &|message| self.context.notify(message),
                notify_routine: &|message| self.context.notify_routine(message),
            };
            runtime::run(self.compiled(), options)
        };
        delivery::deliver(&self.context, &self.control, gathering, run, take)?;
        Ok(())
    }
}

/// Trees are dropped by recursion, which needs the stack that they were built on.
impl Drop for Program {
    fn drop(&mut self) {
        let compiled = self.compiled.take();
        let _ = runtime::on_threads(Some(1), || drop(compiled));
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Program").field("schema", &self.schema()).finish_non_exhaustive()
    }
}

/// Ends a run that has a checkpoint or follows a source. Any other has no whole answer until it ends, and goes on.
#[derive(Clone)]
pub struct Stopper(Option<Arc<RunControl>>);

impl Stopper {
    /// Asks the run to commit the current batch and return `Ok`. It does not wait for that, and cannot interrupt an
    /// iterator that was given to [`Program::feed`].
    pub fn stop(&self) {
        if let Some(control) = &self.0 {
            control.stop();
        }
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stopper").finish_non_exhaustive()
    }
}
