//! Puts what a `test` gives into the syntax tree, before that is bound.
//!
//! ```text
//! let orders = from kafka(…, schema: {n: int}) | filter n > 0;
//! test small(orders: csv("o.csv"))          →   let orders = from csv("o.csv", schema: {n: int}) | filter n > 0;
//! ```

use std::path::Path;

use super::endpoints::options::{fields_option, option, unknown};
use super::expressions::definitions::check_distinct;
use super::vocabulary;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{
    Arguments, Endpoint, Expr, ExprKind, Join, JoinInput, Literal, Name, Operator, Pipeline, Statement, TestDefinition,
};

/// The options that mean the same for any kind of source.
const GENERAL_OPTIONS: [&str; 7] = ["schema", "batch", "max_parallelism", "name", "filename", "rejects", "unknown"];

#[derive(Default)]
pub struct StandIns {
    /// Each source that has been replaced, with its name. Its stand-in has its span.
    pub sources: Vec<(Endpoint, String)>,
    pub params: Vec<(Name, Expr)>,
}

impl StandIns {
    /// `folder` is that of the test's file. A source is replaced only if `is_wanted` says so of it.
    pub fn apply(
        statements: &mut [Statement],
        test: &TestDefinition,
        folder: &Path,
        is_wanted: &dyn Fn(&Endpoint) -> bool,
    ) -> Result<StandIns, Diagnostic> {
        check_distinct(test.arguments.iter().map(|(name, _)| name))?;
        let (sources, params) = (source_names(statements), param_names(statements));
        let mut stand_ins = StandIns::default();
        for (name, value) in &test.arguments {
            let source =
                value.as_endpoint().filter(|source| vocabulary::sources().contains(&source.name.text.as_str()));
            match source {
                Some(source) if sources.contains(&name.text) => {
                    let replaced = replace(statements, &name.text, &beside(source, folder), is_wanted)?;
                    stand_ins.sources.extend(replaced.into_iter().map(|original| (original, name.text.clone())));
                }
                None if params.contains(&name.text) => stand_ins.params.push((name.clone(), value.clone())),
                _ => return Err(misfit(name, value.span, &sources, &params)),
            }
        }
        Ok(stand_ins)
    }
}

fn misfit(name: &Name, value: Span, sources: &[String], params: &[String]) -> Diagnostic {
    let text = &name.text;
    if sources.contains(text) {
        return Diagnostic::at(value, format!("`{text}` is a source, so this must be one too"))
            .help(r#"write `rows([{a: 1}])`, `batches([[…], […]])` or a file, as in `csv("fixtures/a.csv")`"#);
    }
    if params.contains(text) {
        return Diagnostic::at(value, format!("`{text}` is a param, so this must be a value"));
    }
    let known: Vec<&str> = sources.iter().chain(params).map(String::as_str).collect();
    unknown(name, format!("the program has no source or param `{text}`"), &known)
        .help("a source is named by its `name:`, or by the `let` or `table` that starts with it")
}

fn param_names(statements: &[Statement]) -> Vec<String> {
    let params = statements.iter().filter(|statement| matches!(statement, Statement::Param { .. }));
    params.filter_map(|param| Some(param.name()?.text.clone())).collect()
}

/// With those of the states that the program only reads.
fn source_names(statements: &mut [Statement]) -> Vec<String> {
    let operators = statements.iter().filter_map(Statement::pipeline).flat_map(Pipeline::all_operators);
    let written: Vec<String> = operators.filter_map(|operator| Some(operator.written_state()?.text.clone())).collect();
    let mut names = Vec::new();
    for statement in statements {
        if let Statement::State(name, _) = statement
            && !written.contains(&name.text)
        {
            names.push(name.text.clone());
        }
        for_each_source(statement, &mut |_, own_names| names.extend_from_slice(own_names));
    }
    names.dedup();
    names
}

/// Visits each source that is no stream or state, with the names that a test may call it by.
fn for_each_source(statement: &mut Statement, visit: &mut dyn FnMut(&mut Endpoint, &[String])) {
    fn in_pipeline(pipeline: &mut Pipeline, name: Option<String>, visit: &mut dyn FnMut(&mut Endpoint, &[String])) {
        if pipeline.source.arguments.is_some() {
            let mut names = Vec::from_iter(name);
            if let Some(ExprKind::Literal(Literal::String(name))) =
                option(&pipeline.source, "name").map(|name| &name.kind)
            {
                names.push(name.clone());
            }
            visit(&mut pipeline.source, &names);
        }
        for step in &mut pipeline.steps {
            if let Operator::Join(Join { other: JoinInput::Inline(inline), .. }) = &mut step.operator {
                in_pipeline(inline, None, visit);
            }
        }
    }
    let name = match &*statement {
        Statement::Let(name, _) | Statement::Table { name, .. } => Some(name.text.clone()),
        _ => None,
    };
    if let Some(pipeline) = statement.pipeline_mut() {
        in_pipeline(pipeline, name, visit);
    }
}

/// Gives the sources that it has replaced. A state becomes a table.
fn replace(
    statements: &mut [Statement],
    name: &str,
    stand_in: &Endpoint,
    is_wanted: &dyn Fn(&Endpoint) -> bool,
) -> Result<Vec<Endpoint>, Diagnostic> {
    let mut replaced = Vec::new();
    for statement in statements {
        for_each_source(statement, &mut |source, names| {
            if names.iter().any(|own| own == name) && is_wanted(source) {
                let with_options = with_options_of(source, stand_in);
                replaced.push(std::mem::replace(source, with_options));
            }
        });
        if let Statement::State(state, store) = statement
            && state.text == name
        {
            replaced.push(store.clone());
            *statement = table_for(state, store, stand_in)?;
        }
    }
    Ok(replaced)
}

/// The stand-in, with each option of the source that it can take and does not give itself.
fn with_options_of(source: &Endpoint, stand_in: &Endpoint) -> Endpoint {
    let (kind, mut arguments) = (&stand_in.name.text, stand_in.arguments.clone().unwrap_or_default());
    let possible = vocabulary::source_options(kind);
    for (name, value) in source.arguments.iter().flat_map(|arguments| &arguments.named) {
        let text = name.text.as_str();
        let means_the_same = *kind == source.name.text || GENERAL_OPTIONS.contains(&text);
        if means_the_same && possible.contains(&text) && option(stand_in, text).is_none() {
            arguments.named.push((name.clone(), value.clone()));
        }
    }
    Endpoint { name: stand_in.name.clone(), arguments: Some(arguments), span: source.span }
}

fn table_for(name: &Name, store: &Endpoint, stand_in: &Endpoint) -> Result<Statement, Diagnostic> {
    let declared = |option_name| match option(store, option_name).map(|fields| &fields.kind) {
        Some(ExprKind::Record(fields)) => fields.clone(),
        _ => Vec::new(),
    };
    if fields_option(store, "key")?.is_none() {
        let message = format!("to stand in for the state `{}`, a test must know its keys", name.text);
        return Err(Diagnostic::at(stand_in.span, message)
            .related(store.span, "declare its fields here")
            .help("add `key: {id: int}, value: {name: string}` to the state"));
    }
    let (keys, range) = (declared("key"), store.span.range());
    let schema = Expr::new(ExprKind::Record([keys.clone(), declared("value")].concat()), range.start, range.end)?;
    let named = vec![(Name { text: "schema".into(), span: store.span }, schema)];
    let typed = Endpoint { arguments: Some(Arguments { positional: Vec::new(), named }), ..store.clone() };
    Ok(Statement::Table {
        name: name.clone(),
        keys: keys.into_iter().map(|(key, _)| key).collect(),
        options: Vec::new(),
        pipeline: Pipeline { source: with_options_of(&typed, stand_in), steps: Vec::new() },
    })
}

/// A stand-in's files are those beside the test, if its path starts with something that is there.
fn beside(mut source: Endpoint, folder: &Path) -> Endpoint {
    let Some(written) = source.arguments.as_mut().and_then(|arguments| arguments.positional.first_mut()) else {
        return source;
    };
    let paths = match &mut written.kind {
        ExprKind::List(paths) => paths.iter_mut().collect(),
        _ => vec![written],
    };
    for path in paths {
        if let ExprKind::Literal(Literal::String(path)) = &mut path.kind {
            let first = Path::new(path).iter().next().unwrap_or_default();
            if folder.join(first).exists() || !Path::new(first).exists() {
                *path = folder.join(&path).to_string_lossy().into_owned();
            }
        }
    }
    source
}
