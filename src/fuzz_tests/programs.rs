//! Programs, through the parser, the formatter, the binder and the optimizer. None is run, and no file is opened.

use std::fs;
use std::sync::Arc;

use super::fuzz;
use super::mutate::mutate;
use crate::bind::{self, BindError, Catalog, NamedSource, OpenedFiles, Parsed, Registry};
use crate::data::{Field, Type};
use crate::explain::{self, View};
use crate::generated_tests::program_text;
use crate::plan::database::DatabaseSource;
use crate::plan::endpoint::{FileFormat, FileSource, SourceField, Tracking};
use crate::plan::feed::Feed;
use crate::plan::kafka::TopicSource;
use crate::plan::state::{Checkpoint, State, StateSchema};
use crate::runtime::{Rules, on_threads};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::{self, checked_format, scattered};

const WORDS: &str = r#"( ) [ ] { } , ; | = == : . $ - ?? // % * ` ' " \ # && -- /* “ é 東 null true not in is if then else
    from let fn each take by on into group_by aggregate window merge count sum range try decimal parse_json [] {} '' r'('
    0 0.0 0d 1ms 106751991d 38 39 4096 9223372036854775807 9223372036854775808 1e308 1e-999 0.00000000000000000000000000000000000001
    99999999999999999999999999999999999999 9999999999999999999999999999999999999.9"#;

fn texts(pattern: &str) -> impl Iterator<Item = String> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(env!("CARGO_MANIFEST_DIR")));
    glob::glob(&pattern).unwrap().map(|path| fs::read_to_string(path.unwrap()).unwrap())
}

/// The examples, the manual's programs, the planner's tests and generated programs.
fn samples() -> Vec<String> {
    let in_page = |page: String| -> Vec<String> {
        page.split("```trq\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.into())).collect()
    };
    let files = ["examples/*.trq", "bench/tpch/*.trq", "planner-tests/*/*.trq"].into_iter().flat_map(texts);
    let manual = texts("README.md").chain(texts("docs/*.md")).flat_map(in_page);
    files.chain(manual).chain((0..100).map(program_text)).collect()
}

#[test]
fn formatting_keeps_tokens_and_comments_and_is_done_in_one_go() {
    let mut samples = samples();
    samples.retain(|text| syntax::parse(text).is_ok());
    for text in &samples {
        checked_format(text);
    }
    let make = |random: &mut fastrand::Rng| scattered(random.choice(&samples).unwrap(), random).into_bytes();
    fuzz(500, make, |text, _| !checked_format(std::str::from_utf8(text).unwrap()).is_empty());
}

#[test]
fn a_damaged_program_compiles_or_is_refused() {
    let wrong =
        texts("tests/diagnostics/*.txt").flat_map(|file| file.split("\n---\n").map(String::from).collect::<Vec<_>>());
    let mut samples: Vec<String> = samples().into_iter().chain(wrong).collect();
    // Those that compile without their files count twice, since their mutants get the furthest.
    let sound =
        on_threads(Some(1), || samples.iter().filter(|text| compile(text).is_ok()).cloned().collect::<Vec<_>>());
    samples.extend(sound.unwrap());
    let dictionary: Vec<&[u8]> = WORDS.split_whitespace().map(str::as_bytes).collect();
    fuzz(
        3000,
        |random| mutate(&samples, &dictionary, random),
        |bytes, _| {
            let text = String::from_utf8_lossy(bytes);
            compile(&text).inspect_err(|errors| check_errors(&text, errors)).is_ok()
        },
    );
}

fn compile(text: &str) -> Result<(), Vec<Diagnostic>> {
    let statements = syntax::parse(text)?;
    checked_format(text);
    let bound = bind::bind(
        &Parsed {
            text: text.into(),
            statements,
            imported_names: Vec::new(),
            purpose: bind::Purpose::Run,
            stand_ins: bind::StandIns::default(),
            params: Vec::new(),
            registry: Registry::default(),
            secrets: Default::default(),
        },
        &mut FakeCatalog,
    )
    .map_err(|error| match error {
        BindError::Program(errors) => errors,
        other => panic!("nothing was opened, and yet: {other}"),
    })?;
    let physical = Rules::matching(|_| true).physical(bound.plan);
    explain::text(&View::of_physical(&physical), &[]);
    Ok(())
}

/// A refusal has a reason, and points at whole characters of the text.
fn check_errors(text: &str, errors: &[Diagnostic]) {
    assert!(!errors.is_empty());
    for details in errors.iter().map(Diagnostic::details) {
        let mut spans = details.span.iter().chain(details.related.iter().map(|(span, _)| span));
        assert!(spans.all(|span| text.get(span.range()).is_some()), "{details:?}");
    }
}

/// Gives every source the fields of the examples' orders, and has nothing stored.
struct FakeCatalog;

impl Catalog for FakeCatalog {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, BindError> {
        use Type::*;
        let fields = match source.format {
            FileFormat::Lines => vec![("line", String)],
            _ => vec![
                ("id", Int),
                ("placed", Date),
                ("customer", String),
                ("city", String),
                ("item", String),
                ("quantity", Int),
                ("price", Float),
                ("tags", String),
            ],
        };
        let fields = fields.into_iter().map(|(name, ty)| SourceField { field: Field::new(name, ty), unreadable: None });
        Ok(OpenedFiles {
            warnings: Vec::new(),
            input: 0,
            key_count: 0,
            fields: fields.collect(),
            time_fields: Vec::new(),
            detected: Vec::new(),
            estimated_rows: Some(8),
            is_shareable: true,
            is_sampled: true,
        })
    }

    fn open_feed(&mut self, _: &Arc<Feed>, _: &[Field]) -> Result<OpenedFiles, BindError> {
        unreachable!("nothing is registered")
    }

    fn open_database(&mut self, _: &DatabaseSource) -> Result<OpenedFiles, BindError> {
        self.open(&FileSource {
            format: FileFormat::Arrow,
            paths: Vec::new(),
            schema: Vec::new(),
            options: Default::default(),
        })
    }

    fn open_tracked(
        &mut self,
        source: &FileSource,
        _: &Tracking,
        _: Option<(&Checkpoint, &str)>,
    ) -> Result<OpenedFiles, BindError> {
        self.open(source)
    }

    fn open_topic(&mut self, _: &TopicSource, _: Option<(&Checkpoint, &str)>) -> Result<OpenedFiles, BindError> {
        self.open(&FileSource {
            format: FileFormat::Jsonl,
            paths: Vec::new(),
            schema: Vec::new(),
            options: Default::default(),
        })
    }

    fn check_kafka_setting(&self, _: &str, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn progress_key(&mut self, _: &Checkpoint, source: NamedSource, _: &[&str]) -> Result<String, BindError> {
        Ok(source.name)
    }

    fn stored_schema(&mut self, _: Option<&Checkpoint>, _: &State) -> Result<Option<StateSchema>, BindError> {
        Ok(None)
    }

    fn is_input(&self, _: &str) -> bool {
        false
    }

    fn is_same_file(&self, a: &str, b: &str) -> bool {
        a == b
    }
}
