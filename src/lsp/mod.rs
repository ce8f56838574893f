//! `trq lsp`: the language server, on standard input and output.
//!
//! Every answer comes from a new analysis of the text as the editor has it (`runtime/editor`), which takes a few milliseconds
//! since the samples of files are kept. Diagnostics are sent whenever no further message is waiting.

mod completion;
mod cursor;
mod definition;
mod diagnostics;
mod hover;
mod positions;
mod workspace;

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use self::cursor::Cursor;
use self::positions::{Position, TextRange, offset_of, range_of};
use self::workspace::{Workspace, path_of};
use crate::syntax;

const WHOLE_TEXT_ON_CHANGE: u8 = 1;

/// Serves until the editor says `exit` or goes away. Says whether it had asked for a `shutdown` before.
pub fn serve() -> io::Result<bool> {
    let (messages, mut server) = (read_messages()?, Server::default());
    loop {
        let message = match messages.try_recv() {
            Ok(message) => message,
            Err(_) => {
                if let Some(uri) = server.workspace.take_outdated() {
                    server.publish_diagnostics(&uri)?;
                    continue;
                }
                let Ok(message) = messages.recv() else { return Ok(server.is_shut_down) };
                message
            }
        };
        match message {
            Message::Request(request) => send(server.respond(request))?,
            Message::Notification(notification) if notification.method == "exit" => return Ok(server.is_shut_down),
            Message::Notification(notification) => server.take_in(&notification)?,
            Message::Response(_) => {}
        }
    }
}

/// A message that is no JSON is passed over, since the next change of a document sends all its text again.
fn read_messages() -> io::Result<Receiver<Message>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("lsp input".into()).spawn(move || {
        loop {
            match Message::read(&mut io::stdin().lock()) {
                Ok(Some(message)) => drop(sender.send(message)),
                Err(error) if error.kind() == ErrorKind::InvalidData => {}
                Ok(None) | Err(_) => return,
            }
        }
    })?;
    Ok(receiver)
}

fn send(message: impl Into<Message>) -> io::Result<()> {
    message.into().write(&mut io::stdout().lock())
}

fn send_diagnostics(uri: &str, diagnostics: Vec<Value>) -> io::Result<()> {
    send(Notification::new("textDocument/publishDiagnostics".into(), json!({"uri": uri, "diagnostics": diagnostics})))
}

#[derive(Default)]
struct Server {
    workspace: Workspace,
    is_shut_down: bool,
}

impl Server {
    fn publish_diagnostics(&mut self, uri: &str) -> io::Result<()> {
        let find = || Some(diagnostics::diagnostics(&self.workspace.analyze_current(uri)?, uri));
        send_diagnostics(uri, catch_unwind(AssertUnwindSafe(find)).ok().flatten().unwrap_or_default())
    }

    fn take_in(&mut self, Notification { method, params }: &Notification) -> io::Result<()> {
        let uri = params["textDocument"]["uri"].as_str().unwrap_or_default();
        match method.as_str() {
            "textDocument/didOpen" => {
                self.workspace.set_text(uri, params["textDocument"]["text"].as_str().unwrap_or_default().to_owned());
            }
            "textDocument/didChange" => {
                let mut text = self.workspace.text(uri).unwrap_or_default().to_owned();
                for change in params["contentChanges"].as_array().into_iter().flatten() {
                    let (start, end) = match TextRange::deserialize(&change["range"]) {
                        Ok(range) => (offset_of(&text, range.start), offset_of(&text, range.end)),
                        Err(_) => (0, text.len()),
                    };
                    text.replace_range(start..end.max(start), change["text"].as_str().unwrap_or_default());
                }
                self.workspace.set_text(uri, text);
            }
            "textDocument/didClose" => {
                self.workspace.close(uri);
                send_diagnostics(uri, Vec::new())?;
            }
            "textDocument/didSave" | "workspace/didChangeWatchedFiles" => self.workspace.outdate_all(),
            _ => {}
        }
        Ok(())
    }

    /// A bug in one answer must not take the editor's server away.
    fn respond(&mut self, Request { id, method, params }: Request) -> Response {
        let answer: fn(&mut Server, &Value) -> Option<Value> = match method.as_str() {
            _ if self.is_shut_down => {
                return Response::new_err(id, ErrorCode::InvalidRequest as i32, "it is shut down".into());
            }
            "initialize" => Server::initialize,
            "shutdown" => Server::shut_down,
            "textDocument/completion" => Server::complete,
            "textDocument/hover" => Server::hover,
            "textDocument/definition" => Server::definition,
            "textDocument/codeAction" => Server::quick_fixes,
            "textDocument/formatting" => Server::format,
            _ => return Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("trq has no method {method}")),
        };
        match catch_unwind(AssertUnwindSafe(|| answer(self, &params))) {
            Ok(result) => Response::new_ok(id, result),
            Err(_) => Response::new_err(id, ErrorCode::InternalError as i32, format!("{method} has met a bug in trq")),
        }
    }

    fn initialize(&mut self, params: &Value) -> Option<Value> {
        let root = params["workspaceFolders"][0]["uri"].as_str().or(params["rootUri"].as_str());
        self.workspace.root = root.and_then(path_of);
        Some(json!({
            "serverInfo": {"name": "trq", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "textDocumentSync": {"openClose": true, "change": WHOLE_TEXT_ON_CHANGE, "save": true},
                "completionProvider": {"triggerCharacters": [".", "$"]},
                "hoverProvider": true,
                "definitionProvider": true,
                "codeActionProvider": {"codeActionKinds": ["quickfix"]},
                "documentFormattingProvider": true,
            },
        }))
    }

    fn shut_down(&mut self, _: &Value) -> Option<Value> {
        self.is_shut_down = true;
        None
    }

    /// The document that a request is about, and the offset in it.
    fn place<'p>(&self, params: &'p Value) -> Option<(&'p str, usize)> {
        let uri = params["textDocument"]["uri"].as_str()?;
        Some((uri, offset_of(self.workspace.text(uri)?, Position::deserialize(&params["position"]).ok()?)))
    }

    fn complete(&mut self, params: &Value) -> Option<Value> {
        let (uri, offset) = self.place(params)?;
        let mut text = self.workspace.text(uri)?.to_owned();
        text.insert_str(offset, completion::PLACEHOLDER);
        let mut analysis = self.workspace.analyze(uri, text.clone())?;
        // A join whose bracket is still open does not parse, and so its pipeline would have no fields.
        let closers = Cursor::new(&analysis, offset + 1).map(Cursor::closers_of_pipelines).unwrap_or_default();
        if !closers.is_empty() && text.matches('(').count() > text.matches(')').count() {
            text.insert_str(
                offset + completion::PLACEHOLDER.len(),
                &format!("{closers} on {}", completion::PLACEHOLDER),
            );
            analysis = self.workspace.analyze(uri, text)?;
        }
        Some(Cursor::new(&analysis, offset + 1).map_or_else(Vec::new, completion::complete).into())
    }

    fn hover(&mut self, params: &Value) -> Option<Value> {
        let (uri, offset) = self.place(params)?;
        let analysis = self.workspace.analyze_current(uri)?;
        let (cursor, text) = (Cursor::new(&analysis, offset)?, &analysis.text);
        let range = range_of(&text.map.files[0].content, text.map.locate(cursor.span()).1);
        Some(
            json!({"contents": {"kind": "markdown", "value": text.secrets.hide(&hover::hover(cursor)?)}, "range": range}),
        )
    }

    fn definition(&mut self, params: &Value) -> Option<Value> {
        let (uri, offset) = self.place(params)?;
        let analysis = self.workspace.analyze_current(uri)?;
        diagnostics::location(&analysis, uri, definition::definition(Cursor::new(&analysis, offset)?)?)
    }

    fn quick_fixes(&mut self, params: &Value) -> Option<Value> {
        let (uri, range) = (params["textDocument"]["uri"].as_str()?, TextRange::deserialize(&params["range"]).ok()?);
        Some(diagnostics::quick_fixes(&self.workspace.analyze_current(uri)?, uri, range).into())
    }

    /// A program that does not parse is left as it is.
    fn format(&mut self, params: &Value) -> Option<Value> {
        let text = self.workspace.text(params["textDocument"]["uri"].as_str()?)?;
        let formatted = syntax::format(text).ok()?;
        Some(if formatted == text {
            json!([])
        } else {
            json!([{"range": range_of(text, 0..text.len()), "newText": formatted}])
        })
    }
}
