//! What one program is compiled and run with.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Error;
use crate::exec::Settings;
use crate::runtime::{self, MessageRenderer, ProgramText, Rules};
use crate::spill;
use crate::support::caller::Caller;
use crate::support::diagnostic::Diagnostic;

type MessageListener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub struct EngineOptions {
    pub threads: Option<usize>,
    pub memory_limit: Option<usize>,
    pub listener: Option<MessageListener>,
    pub warning_listener: Option<MessageListener>,
    pub is_cancelled: Arc<AtomicBool>,
}

/// One program's text and secrets, with its engine's options.
#[derive(Clone)]
pub struct ProgramContext {
    pub text: Arc<ProgramText>,
    options: EngineOptions,
}

impl ProgramContext {
    pub fn new(text: &str, options: EngineOptions) -> ProgramContext {
        let content = text.strip_prefix('\u{feff}').unwrap_or(text);
        ProgramContext { text: Arc::new(ProgramText::new("program", content).with_imports(None)), options }
    }

    pub fn of_file(path: &Path, options: EngineOptions) -> Result<ProgramContext, Error> {
        let text =
            ProgramText::read_file(path).map_err(|error| Error::from_runtime(&error, &ProgramText::default()))?;
        Ok(ProgramContext { text: Arc::new(text.with_imports(Some(path))), options })
    }

    /// Does the work on the engine's threads. The caller's own stack may be too small for a deep program.
    pub fn on_threads<T: Send>(&self, work: impl FnOnce() -> Result<T, runtime::Error> + Send) -> Result<T, Error> {
        let context = self.clone();
        let on_outage = Box::new(move |message: &str| context.notify(message));
        let caller = Arc::new(Caller { is_cancelled: self.options.is_cancelled.clone(), on_outage });
        let outcome = runtime::on_threads_for(Some(caller), self.options.threads, work);
        outcome.flatten().map_err(|error| self.error(&error))
    }

    pub fn is_cancelled(&self) -> bool {
        self.options.is_cancelled.load(SeqCst)
    }

    pub fn rules(&self) -> Rules {
        Rules::matching(|_| true)
    }

    pub fn settings(&self) -> Settings {
        Settings::with_memory_limit(self.options.memory_limit.unwrap_or_else(spill::default_limit))
    }

    /// A cancelled run may fail in many ways, and none of them says anything about the program.
    pub fn error(&self, error: &runtime::Error) -> Error {
        if self.is_cancelled() { Error::cancelled() } else { Error::from_runtime(error, &self.text) }
    }

    /// The error for a wrong use of the API.
    pub fn misuse(&self, error: Diagnostic) -> Error {
        self.error(&runtime::Error::wrong_program(error))
    }

    pub fn warn(&self, warning: &Diagnostic) {
        self.send_as_warning(&MessageRenderer::plain(&self.text).warning(warning));
    }

    /// For a note that someone may have to act on.
    pub fn notify(&self, note: &str) {
        self.send_as_warning(&MessageRenderer::plain(&self.text).note(note));
    }

    pub fn notify_routine(&self, note: &str) {
        self.send(&MessageRenderer::plain(&self.text).note(note));
    }

    pub fn peek(&self, lines: &[u8]) {
        for line in String::from_utf8_lossy(lines).lines() {
            self.send(line);
        }
    }

    fn send_as_warning(&self, message: &str) {
        match &self.options.warning_listener {
            Some(listener) => listener(message),
            None => self.send(message),
        }
    }

    fn send(&self, message: &str) {
        if let Some(listener) = &self.options.listener {
            listener(message);
        }
    }
}
