//! What one program is compiled and run with.

use std::sync::Arc;

use super::Error;
use crate::exec::Settings;
use crate::runtime::{self, MessageRenderer, ProgramText, Rules};
use crate::spill;
use crate::support::diagnostic::Diagnostic;

type MessageListener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub struct EngineOptions {
    pub threads: Option<usize>,
    pub listener: Option<MessageListener>,
}

/// One program's text and secrets, with its engine's options.
pub struct ProgramContext {
    pub text: ProgramText,
    options: EngineOptions,
}

impl ProgramContext {
    pub fn new(text: &str, options: EngineOptions) -> ProgramContext {
        let content = text.strip_prefix('\u{feff}').unwrap_or(text);
        ProgramContext { text: ProgramText::new("program", content).with_imports(None), options }
    }

    /// Does the work on the engine's threads. The caller's own stack may be too small for a deep program.
    pub fn on_threads<T: Send>(&self, work: impl FnOnce() -> Result<T, runtime::Error> + Send) -> Result<T, Error> {
        runtime::on_threads(self.options.threads, work).flatten().map_err(|error| self.error(&error))
    }

    pub fn rules(&self) -> Rules {
        Rules::matching(|_| true)
    }

    pub fn settings(&self) -> Settings {
        Settings { memory_limit: spill::default_limit(), ..Settings::default() }
    }

    pub fn error(&self, error: &runtime::Error) -> Error {
        Error::from_runtime(error, &self.text)
    }

    /// The error for a wrong use of the API.
    pub fn misuse(&self, error: Diagnostic) -> Error {
        self.error(&runtime::Error::wrong_program(error))
    }

    pub fn warn(&self, warning: &Diagnostic) {
        self.send_to_listener(&MessageRenderer::plain(&self.text).warning(warning));
    }

    pub fn note(&self, message: &str) {
        self.send_to_listener(&MessageRenderer::plain(&self.text).note(message));
    }

    pub fn send_to_listener(&self, message: &str) {
        if let Some(listener) = &self.options.listener {
            listener(message);
        }
    }
}
