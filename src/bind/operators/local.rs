//! Binds the operators that change the fields of each row.

use foldhash::{HashMap, HashSet};

use super::pipeline::Stream;
use crate::bind::Binder;
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::functions::constant_text;
use crate::bind::expressions::operators::expect_list;
use crate::bind::expressions::row::Row;
use crate::data::Type;
use crate::plan::{Expr, FieldId, Op, Unpack};
use crate::support::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, BinaryOp, ExprKind, Item, Literal, Name};

pub type Assignments = Vec<(FieldId, Expr)>;

pub fn needs_name(item: &Item, verb: &str) -> Diagnostic {
    let help = match &item.value.kind {
        ExprKind::Literal(Literal::String(_)) => {
            "quotes make a string; a field stands bare, or between backticks".into()
        }
        ExprKind::Literal(Literal::Int(_)) => "a field is known by its name, and not by its position".into(),
        ExprKind::Binary(BinaryOp::Equal, ..) => format!("a field is named with one `=`: `{verb} name = …`"),
        _ => format!("write `{verb} name = …`"),
    };
    Diagnostic::at(item.value.span, "this needs a name").help(help)
}

impl Binder<'_> {
    pub fn bind_each(&mut self, stream: &mut Stream, items: &[Item], span: Span) -> Result<(), Diagnostic> {
        let mut assignments = Vec::new();
        for item in items {
            let name = item.name.as_ref().ok_or_else(|| needs_name(item, "each"))?;
            let value = self.bind_on(stream, &item.value)?;
            let field = self.assign(&name.text, value, &mut assignments);
            stream.row.set(field, &self.plan.fields);
        }
        self.push(stream, Op::Each(assignments), "each", span);
        Ok(())
    }

    pub fn assign(&mut self, name: &str, value: Expr, assignments: &mut Assignments) -> FieldId {
        let field = self.plan.fields.add(name, value.ty.clone());
        assignments.push((field, value));
        field
    }

    /// The field that an operator lists, under the name as the program spells it.
    fn listed(&mut self, row: &Row, name: &Name, assignments: &mut Assignments) -> Result<FieldId, Diagnostic> {
        let field = row.find(&name.text, name.span, &self.plan.fields)?;
        if self.plan.fields[field].name == name.text {
            return Ok(field);
        }
        Ok(self.assign(&name.text, self.plan.fields.read(field, name.span), assignments))
    }

    /// Items that are each named, or a bare field. All see the input row.
    pub fn bind_items(
        &mut self,
        stream: &Stream,
        items: &[Item],
        verb: &str,
        assignments: &mut Assignments,
    ) -> Result<Vec<FieldId>, Diagnostic> {
        let field = |item: &Item| match (&item.name, item.value.as_name()) {
            (Some(name), _) => {
                let value = self.bind_on(stream, &item.value)?;
                Ok(self.assign(&name.text, value, assignments))
            }
            (None, Some(name)) => self.listed(&stream.row, &name, assignments),
            (None, None) => Err(needs_name(item, verb)),
        };
        items.iter().map(field).collect()
    }

    fn replace_row(
        &mut self,
        stream: &mut Stream,
        fields: Vec<FieldId>,
        assignments: Assignments,
        verb: &'static str,
        span: Span,
    ) -> Result<(), Diagnostic> {
        stream.row = Row::new(fields, &self.plan.fields, span)?;
        self.push(stream, if assignments.is_empty() { Op::Project } else { Op::Each(assignments) }, verb, span);
        Ok(())
    }

    pub fn bind_map(&mut self, stream: &mut Stream, items: &[Item], span: Span) -> Result<(), Diagnostic> {
        let is_positional =
            items.iter().all(|item| item.name.is_none()) && items.iter().any(|item| item.value.as_name().is_none());
        let mut assignments = Vec::new();
        let fields = match is_positional {
            true => self.bind_by_position(stream, items, span, &mut assignments)?,
            false => self.bind_items(stream, items, "map", &mut assignments)?,
        };
        self.replace_row(stream, fields, assignments, "map", span)
    }

    fn bind_by_position(
        &mut self,
        stream: &Stream,
        items: &[Item],
        span: Span,
        assignments: &mut Assignments,
    ) -> Result<Vec<FieldId>, Diagnostic> {
        let inputs = stream.row.ids();
        let name_them = "name the results: `map x = …, y = …`";
        if items.len() != inputs.len() {
            let (given, wanted) = (counted(items.len(), "expression"), counted(inputs.len(), "field"));
            return Err(Diagnostic::at(
                span,
                format!("a `map` with no names keeps the input's, but has {given} for {wanted}"),
            )
            .help(name_them));
        }
        let field = |(item, &input): (&Item, &FieldId)| {
            let (value, name) = (self.bind_on(stream, &item.value)?, self.plan.fields[input].name.clone());
            match item.value.as_name() {
                None => Ok(self.assign(&name, value, assignments)),
                Some(_) if value.as_field() == Some(input) => Ok(input),
                Some(bare) => Err(Diagnostic::at(
                    bare.span,
                    format!("`{}` stands at the position of `{name}`, and would take its name", bare.text),
                )
                .help(name_them)),
            }
        };
        items.iter().zip(inputs).map(field).collect()
    }

    pub fn bind_project(&mut self, stream: &mut Stream, names: &[Name], span: Span) -> Result<(), Diagnostic> {
        let mut assignments = Vec::new();
        let fields =
            names.iter().map(|name| self.listed(&stream.row, name, &mut assignments)).collect::<Result<_, _>>()?;
        self.replace_row(stream, fields, assignments, "project", span)
    }

    pub fn bind_drop(&mut self, stream: &mut Stream, names: &[Name], span: Span) -> Result<(), Diagnostic> {
        let dropped = names.iter().map(|name| stream.row.find(&name.text, name.span, &self.plan.fields));
        let dropped = dropped.collect::<Result<HashSet<_>, _>>()?;
        let kept = stream.row.ids().iter().copied().filter(|field| !dropped.contains(field)).collect();
        self.replace_row(stream, kept, Vec::new(), "drop", span)
    }

    pub fn bind_rename(&mut self, stream: &mut Stream, pairs: &[(Name, Name)], span: Span) -> Result<(), Diagnostic> {
        let (mut assignments, mut renamed) = (Vec::new(), HashMap::default());
        for (new, old) in pairs {
            let is_backwards = stream.row.find(&new.text, new.span, &self.plan.fields).is_ok();
            let help = is_backwards.then(|| format!("the new name comes first: `rename {} = {}`", old.text, new.text));
            let field =
                stream.row.find(&old.text, old.span, &self.plan.fields).map_err(|error| error.maybe_help(help))?;
            if renamed
                .insert(field, self.assign(&new.text, self.plan.fields.read(field, old.span), &mut assignments))
                .is_some()
            {
                return Err(Diagnostic::at(old.span, format!("`{}` is renamed twice", old.text)));
            }
        }
        let fields = stream.row.ids().iter().map(|field| *renamed.get(field).unwrap_or(field)).collect();
        self.replace_row(stream, fields, assignments, "rename", span)
    }

    pub fn bind_peek(&mut self, stream: &mut Stream, label: Option<&ast::Expr>, span: Span) -> Result<(), Diagnostic> {
        let label =
            label.map(|label| constant_text(&self.exprs().bind(label, Scope::Constant)?, "a label")).transpose()?;
        self.push(stream, Op::Peek { label, shown: stream.row.ids().to_vec() }, "peek", span);
        Ok(())
    }

    pub fn bind_each_in(
        &mut self,
        stream: &mut Stream,
        names: &[Name],
        list: &ast::Expr,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let (list, element) = expect_list(self.bind_on(stream, list)?, "`each … in`")?;
        let into = self.unpack(names, &element, list.span)?;
        into.fields().iter().for_each(|&field| stream.row.set(field, &self.plan.fields));
        self.push(stream, Op::Expand { list, into }, "each", span);
        Ok(())
    }

    pub fn bind_flat_map(
        &mut self,
        stream: &mut Stream,
        names: &[Name],
        list: &ast::Expr,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let (list, element) = expect_list(self.bind_on(stream, list)?, "`flat_map`")?;
        let into = if names.is_empty() {
            let kept: Vec<Name> =
                self.plan.fields.names(stream.row.ids()).map(|name| Name { text: name.into(), span }).collect();
            let help = "with no names, `flat_map` keeps the input's; write `flat_map x in …` for a new one";
            self.unpack(&kept, &element, list.span).map_err(|error| error.help(help))?
        } else {
            self.unpack(names, &element, list.span)?
        };
        stream.row = Row::new(into.fields().to_vec(), &self.plan.fields, span)?;
        self.push(stream, Op::Expand { list, into }, "flat_map", span);
        Ok(())
    }

    /// One name takes an element whole, and several take the fields of a record.
    pub fn unpack(&mut self, names: &[Name], element: &Type, span: Span) -> Result<Unpack, Diagnostic> {
        check_distinct(names)?;
        let fields = &mut self.plan.fields;
        match (names, element) {
            ([only], _) => Ok(Unpack::Whole(fields.add(&only.text, element.clone()))),
            (_, Type::Null) => Ok(Unpack::Parts(names.iter().map(|name| fields.add(&name.text, Type::Null)).collect())),
            (_, Type::Record(parts)) if parts.len() == names.len() => Ok(Unpack::Parts(
                names.iter().zip(parts.iter()).map(|(name, part)| fields.add(&name.text, part.ty.clone())).collect(),
            )),
            _ => Err(Diagnostic::at(
                span,
                format!("the elements must be records of {}, but are {element}", counted(names.len(), "field")),
            )),
        }
    }

    /// The keys of an operator that keeps whole rows. A named key is added to the row, as by `each`.
    pub fn append_keys(&mut self, stream: &mut Stream, items: &[Item], span: Span) -> Result<Vec<FieldId>, Diagnostic> {
        let mut assignments = Vec::new();
        let keys = self.bind_items(stream, items, "group_by", &mut assignments)?;
        Row::new(keys.clone(), &self.plan.fields, span)?;
        if assignments.is_empty() {
            return Ok(keys);
        }
        let mut fields = stream.row.ids().to_vec();
        for (name, &key) in items
            .iter()
            .zip(&keys)
            .filter_map(|(item, key)| Some((item.value.as_name().filter(|_| item.name.is_none())?, key)))
        {
            let spelled_otherwise = stream.row.find(&name.text, name.span, &self.plan.fields)?;
            fields.iter_mut().filter(|field| **field == spelled_otherwise).for_each(|field| *field = key);
        }
        stream.row = Row::new(fields, &self.plan.fields, span)?;
        keys.iter().for_each(|&key| stream.row.set(key, &self.plan.fields));
        self.push(stream, Op::Each(assignments), "each", span);
        Ok(keys)
    }
}
