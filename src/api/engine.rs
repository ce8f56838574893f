//! The engine: the params, inputs and Rust code that programs are compiled with.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};

use super::context::{EngineOptions, ProgramContext};
use super::delivery::Gathering;
use super::extensions::{self, Registration};
use super::{BoxError, Combiner, Error, Program, delivery};
use crate::bind::Registry;
use crate::plan::feed::Feed;
use crate::runtime::{self, Console, QueryRequest, RunControl};
use crate::support::diagnostic::Diagnostic;

const MAX_THREADS: usize = 1024;

/// Compiles programs, with the params, inputs and Rust code that it has been given. It is cheap to clone.
///
/// Giving a name again replaces what it stood for. A wrong registration is reported by [`Engine::compile`].
#[derive(Clone, Default)]
#[must_use]
pub struct Engine {
    params: Vec<(String, String)>,
    inputs: BTreeMap<String, SchemaRef>,
    callables: BTreeMap<String, Registration>,
    options: EngineOptions,
}

impl Engine {
    /// An engine with nothing registered, which uses every core.
    pub fn new() -> Engine {
        Engine::default()
    }

    /// Sets a param, from the text that `--param` would take. The program must declare it.
    ///
    /// ```
    /// let program = trq::Engine::new().param("end", 3).compile("param end: int; from range($end)")?;
    /// assert_eq!(program.run()?[0].num_rows(), 3);
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn param(mut self, name: &str, value: impl ToString) -> Engine {
        self.params.push((name.to_owned(), value.to_string()));
        self
    }

    /// Declares a source that a program reads with `from input("NAME")`, and that [`Program::feed`] gives its rows.
    ///
    /// Its fields get the types that they would have in an Arrow file.
    pub fn input(mut self, name: &str, schema: SchemaRef) -> Engine {
        self.inputs.insert(name.to_owned(), schema);
        self
    }

    /// Registers a function, which programs call as they would a built-in one.
    ///
    /// `compute` gets an array of each of the `arguments` types, all of one length, and gives an array of that length.
    /// It is never given a null: a row with a null argument gives null. With no arguments it gives one value.
    ///
    /// A row's result must depend only on that row's arguments. The function is called from many threads, also by the
    /// compiler, and maybe more than once for a row: after an error it is called on fewer and fewer rows, to find those
    /// at fault. They stop the run, unless `try` or a guard forgives them. A panic, or an array of the wrong length or
    /// type, is an [`Error`] that `try` does not forgive.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use trq::arrow::array::{AsArray, StringArray};
    /// use trq::arrow::datatypes::DataType::Utf8;
    ///
    /// let engine = trq::Engine::new().function("reverse", &[Utf8], Utf8, |arguments| {
    ///     let texts = arguments[0].as_string::<i32>().iter().flatten();
    ///     Ok(Arc::new(StringArray::from_iter_values(texts.map(|text| text.chars().rev().collect::<String>()))))
    /// });
    /// let batches = engine.compile(r#"from rows([{word: "trap"}]) | map word = reverse(word)"#)?.run()?;
    /// assert_eq!(batches[0]["word"].as_string::<i64>().value(0), "part");
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn function(
        self,
        name: &str,
        arguments: &[DataType],
        result: DataType,
        compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
    ) -> Engine {
        self.register(name, extensions::function(name, arguments, &result, compute))
    }

    /// Registers a [`Combiner`], which programs call as they would a built-in aggregate.
    pub fn combiner(self, name: &str, arguments: &[DataType], result: DataType, combiner: impl Combiner) -> Engine {
        self.register(name, extensions::combiner(name, arguments, &result, combiner))
    }

    /// Registers a partitioner, which programs use as `partition NAME(…)`: Trident's `CustomStreamGrouping`.
    ///
    /// `choose` is called as a [function](Engine::function) is. It also gets the number of partitions of the next
    /// stage, and gives each row's partition, which is taken modulo that number. A null argument stops the run.
    ///
    /// ```
    /// use trq::arrow::array::AsArray;
    /// use trq::arrow::datatypes::{DataType, Int64Type, UInt32Type};
    ///
    /// let engine = trq::Engine::new().partitioner("percentile", &[DataType::UInt32], |arguments, partitions| {
    ///     Ok(arguments[0].as_primitive::<UInt32Type>().unary(|percent| percent * partitions / 100))
    /// });
    /// let text = "from range(100) | partition percentile(n) | parallelism_hint 4 | min_by n | aggregate sum(n)";
    /// let batches = engine.compile(text)?.run()?;
    /// assert_eq!(batches[0]["sum_n"].as_primitive::<Int64Type>().value(0), 25 + 50 + 75);
    /// # Ok::<(), trq::Error>(())
    /// ```
    pub fn partitioner(
        self,
        name: &str,
        arguments: &[DataType],
        choose: impl Fn(&[ArrayRef], u32) -> Result<UInt32Array, BoxError> + Send + Sync + 'static,
    ) -> Engine {
        self.register(name, extensions::partitioner(name, arguments, choose))
    }

    /// How many threads a run uses, from 1 to 1024. The default is one for each core.
    pub fn threads(mut self, count: usize) -> Engine {
        self.options.threads = Some(count.clamp(1, MAX_THREADS));
        self
    }

    /// Past this many bytes, work spills to disk, as with `--memory-limit`.
    pub fn memory_limit(mut self, bytes: usize) -> Engine {
        self.options.memory_limit = Some(bytes);
        self
    }

    /// Once the flag is true, all that this engine and its programs are doing ends soon, with [`ErrorKind::Cancelled`].
    ///
    /// The current batch is not committed, and output that is not published is removed. A read from a pipe or from an
    /// iterator, and a call of your own code, must return first.
    ///
    /// [`ErrorKind::Cancelled`]: crate::ErrorKind::Cancelled
    pub fn cancel_flag(mut self, flag: Arc<AtomicBool>) -> Engine {
        self.options.is_cancelled = flag;
        self
    }

    /// Sets a listener for each warning, note and `peek` line that the command would write to standard error, from any thread.
    /// Without a listener they are dropped.
    pub fn on_message(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Engine {
        self.options.listener = Some(Arc::new(listener));
        self
    }

    /// Sets a listener for the warnings, and for the notes that someone may have to act on, such as a count of rejected
    /// rows. That of [`Engine::on_message`] then gets only the other messages.
    pub fn on_warning(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Engine {
        self.options.warning_listener = Some(Arc::new(listener));
        self
    }

    /// Checks a program's names and types. It samples the files that the program reads, and writes nothing.
    pub fn compile(&self, text: &str) -> Result<Program, Error> {
        self.compile_in(ProgramContext::new(text, self.options.clone()))
    }

    /// As [`Engine::compile`], for a file. Messages name it, and its imports start from its folder.
    pub fn compile_file(&self, path: impl AsRef<Path>) -> Result<Program, Error> {
        self.compile_in(ProgramContext::of_file(path.as_ref(), self.options.clone())?)
    }

    fn compile_in(&self, context: ProgramContext) -> Result<Program, Error> {
        let registry = self.registry(&context)?;
        let compiled = context.on_threads(|| {
            let parsed = runtime::parse_with(&context.text, &self.params, registry)?;
            runtime::Program::compile(&parsed)
        })?;
        for warning in &compiled.warnings {
            context.warn(warning);
        }
        Ok(Program::new(compiled, context))
    }

    /// Answers one of a program's queries from its committed states, as `trq query` does, also while it is running.
    pub fn query(&self, text: &str, name: &str, arguments: &[&str]) -> Result<Vec<RecordBatch>, Error> {
        Ok(self.answer(text, name, arguments)?.1)
    }

    /// As [`Engine::query`], and also gives the answer's fields, which an answer with no rows has too.
    pub fn answer(&self, text: &str, name: &str, arguments: &[&str]) -> Result<(SchemaRef, Vec<RecordBatch>), Error> {
        self.answer_in(ProgramContext::new(text, self.options.clone()), name, arguments)
    }

    /// As [`Engine::answer`], for a program in a file.
    pub fn answer_file(
        &self,
        path: impl AsRef<Path>,
        name: &str,
        arguments: &[&str],
    ) -> Result<(SchemaRef, Vec<RecordBatch>), Error> {
        self.answer_in(ProgramContext::of_file(path.as_ref(), self.options.clone())?, name, arguments)
    }

    fn answer_in(
        &self,
        context: ProgramContext,
        name: &str,
        arguments: &[&str],
    ) -> Result<(SchemaRef, Vec<RecordBatch>), Error> {
        let registry = self.registry(&context)?;
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let request = QueryRequest { name: name.to_owned(), arguments, is_remote: false };
        let answer = |console: &dyn Console| {
            let parsed = runtime::parse_with(&context.text, &self.params, registry)?;
            let warn = |warning: &Diagnostic| context.warn(warning);
            runtime::answer_from_store(&parsed, &request, &context.rules(), context.settings(), console, &warn)
        };
        let mut batches = Vec::new();
        let schema = delivery::deliver(&context, &RunControl::default(), Gathering::Nothing, answer, |_, more| {
            batches.extend(more);
            Ok(())
        })?;
        Ok((schema.expect("a query has an output"), batches))
    }

    fn register(mut self, name: &str, registration: Registration) -> Engine {
        self.callables.insert(name.to_owned(), registration);
        self
    }

    /// Each program gets feeds of its own, which have no rows yet.
    fn registry(&self, context: &ProgramContext) -> Result<Registry, Error> {
        let mut registry = Registry::default();
        for (name, registration) in &self.callables {
            match registration {
                Ok(registered) => registry.callables.insert(name.clone(), registered.clone()),
                Err(reason) => {
                    return Err(context.misuse(Diagnostic::new(format!("cannot register `{name}`: {reason}"))));
                }
            };
        }
        for (name, schema) in &self.inputs {
            registry.feeds.push(Arc::new(Feed { name: name.clone(), schema: schema.clone(), batches: None.into() }));
        }
        Ok(registry)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, registered) = (self.inputs.keys(), self.callables.keys());
        out.debug_struct("Engine").field("inputs", &inputs).field("registered", &registered).finish_non_exhaustive()
    }
}
