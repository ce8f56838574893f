//! Binds the operators that change the fields of each row.

use foldhash::{HashMap, HashSet};

use super::pipeline::Stream;
use crate::bind::Binder;
use crate::bind::expressions::coerce::unify;
use crate::bind::expressions::constants::constant_text;
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::operators::expect_list;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::times_of;
use crate::compute::functions::Function;
use crate::data::{Field, TimeField, Type, Value};
use crate::plan::{Expr, FieldId, Op, Unpack, Verb};
use crate::support::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, BinaryOp, ExprKind, Item, Literal, Name};

pub type Assignments = Vec<(FieldId, Expr)>;

pub(super) fn needs_name(item: &Item, verb: &str) -> Diagnostic {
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
    pub(super) fn bind_each(&mut self, stream: &mut Stream, items: &[Item], span: Span) -> Result<(), Diagnostic> {
        let mut assignments = Vec::new();
        for item in items {
            let name = item.name.as_ref().ok_or_else(|| needs_name(item, "each"))?;
            let value = self.bind_on(stream, &item.value)?;
            let field = self.assign(&name.text, value, &mut assignments);
            stream.row.set(field, &self.plan.fields);
        }
        self.push(stream, Op::Each(assignments), Verb::Each, span);
        Ok(())
    }

    pub(super) fn assign(&mut self, name: &str, value: Expr, assignments: &mut Assignments) -> FieldId {
        let field = self.plan.fields.add(name, value.ty.clone());
        let times = times_of(&value, &self.plan.fields);
        self.plan.fields.set_times(field, times);
        assignments.push((field, value));
        field
    }

    /// The field that an operator lists. If the program writes its name in another letter case, it is renamed to that.
    fn listed(&mut self, row: &Row, name: &Name, assignments: &mut Assignments) -> Result<FieldId, Diagnostic> {
        let field = row.find(&name.text, name.span, &self.plan.fields)?;
        if self.plan.fields[field].name == name.text {
            return Ok(field);
        }
        Ok(self.assign(&name.text, self.plan.fields.read(field, name.span), assignments))
    }

    /// Items that are each named, or a bare field. All see the input row.
    pub(super) fn bind_items(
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
        verb: Verb,
        span: Span,
    ) -> Result<(), Diagnostic> {
        stream.row = Row::new(fields, &self.plan.fields, span)?;
        self.push(stream, if assignments.is_empty() { Op::Project } else { Op::Each(assignments) }, verb, span);
        Ok(())
    }

    pub(super) fn bind_map(&mut self, stream: &mut Stream, items: &[Item], span: Span) -> Result<(), Diagnostic> {
        let is_positional =
            items.iter().all(|item| item.name.is_none()) && items.iter().any(|item| item.value.as_name().is_none());
        let mut assignments = Vec::new();
        let fields = if is_positional {
            self.bind_by_position(stream, items, span, &mut assignments)?
        } else {
            self.bind_items(stream, items, "map", &mut assignments)?
        };
        self.replace_row(stream, fields, assignments, Verb::Map, span)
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

    pub(super) fn bind_project(&mut self, stream: &mut Stream, names: &[Name], span: Span) -> Result<(), Diagnostic> {
        let mut assignments = Vec::new();
        let fields =
            names.iter().map(|name| self.listed(&stream.row, name, &mut assignments)).collect::<Result<_, _>>()?;
        self.replace_row(stream, fields, assignments, Verb::Project, span)
    }

    pub(super) fn bind_drop(&mut self, stream: &mut Stream, names: &[Name], span: Span) -> Result<(), Diagnostic> {
        let dropped = names.iter().map(|name| stream.row.find(&name.text, name.span, &self.plan.fields));
        let dropped = dropped.collect::<Result<HashSet<_>, _>>()?;
        let kept = stream.row.ids().iter().copied().filter(|field| !dropped.contains(field)).collect();
        self.replace_row(stream, kept, Vec::new(), Verb::Drop, span)
    }

    pub(super) fn bind_rename(
        &mut self,
        stream: &mut Stream,
        pairs: &[(Name, Name)],
        span: Span,
    ) -> Result<(), Diagnostic> {
        let (mut assignments, mut renamed) = (Vec::new(), HashMap::default());
        for (new, old) in pairs {
            let field = match stream.row.find(&old.text, old.span, &self.plan.fields) {
                Ok(field) => field,
                Err(error) if stream.row.find(&new.text, new.span, &self.plan.fields).is_ok() => {
                    return Err(error.help(format!("the new name comes first: `rename {} = {}`", old.text, new.text)));
                }
                Err(error) => return Err(error),
            };
            let new_field = self.assign(&new.text, self.plan.fields.read(field, old.span), &mut assignments);
            if renamed.insert(field, new_field).is_some() {
                return Err(Diagnostic::at(old.span, format!("`{}` is renamed twice", old.text)));
            }
        }
        let fields = stream.row.ids().iter().map(|field| *renamed.get(field).unwrap_or(field)).collect();
        self.replace_row(stream, fields, assignments, Verb::Rename, span)
    }

    pub(super) fn bind_peek(
        &mut self,
        stream: &mut Stream,
        label: Option<&ast::Expr>,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let label = match label {
            Some(label) => Some(constant_text(&self.exprs().bind(label, Scope::Constant)?, "a label")?),
            None => None,
        };
        self.push(stream, Op::Peek { label, shown: stream.row.ids().to_vec() }, Verb::Peek, span);
        Ok(())
    }

    pub(super) fn bind_each_in(
        &mut self,
        stream: &mut Stream,
        names: &[Name],
        list: &ast::Expr,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let (list, element) = expect_list(self.bind_on(stream, list)?, "`each … in`")?;
        let into = self.unpack(names, &element, list.span)?;
        for &field in into.fields() {
            stream.row.set(field, &self.plan.fields);
        }
        self.pass_on_times(&list, &element, &into);
        self.push(stream, Op::Expand { list, into, feeds_grouping: false }, Verb::Each, span);
        Ok(())
    }

    pub(super) fn bind_flat_map(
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
        self.pass_on_times(&list, &element, &into);
        self.push(stream, Op::Expand { list, into, feeds_grouping: false }, Verb::FlatMap, span);
        Ok(())
    }

    /// `unpivot a, b into name, value` is `each name, value in [{name: "a", value: a}, {name: "b", value: b}]`, less the
    /// listed fields.
    pub(super) fn bind_unpivot(
        &mut self,
        stream: &mut Stream,
        names: &[Name],
        into: [&Name; 2],
        span: Span,
    ) -> Result<(), Diagnostic> {
        let (mut listed, mut values) = (Vec::new(), Vec::new());
        for name in names {
            let field = stream.row.find(&name.text, name.span, &self.plan.fields)?;
            if listed.contains(&field) {
                return Err(Diagnostic::at(name.span, format!("`{}` is listed twice", name.text)));
            }
            listed.push(field);
            values.push(self.plan.fields.read(field, name.span));
        }
        let (values, ty) = unify(values, "the fields of `unpivot`")?;
        let element = Type::record([Field::new("name", Type::String), Field::new("value", ty)]);
        let record = |(name, value): (&str, Expr)| {
            let name = Expr::literal(Value::String(name.into()), Type::String, span);
            Expr::call(Function::MakeRecord, vec![name, value], element.clone(), span)
        };
        let records = self.plan.fields.names(&listed).zip(values).map(record).collect();
        let list = Expr::call(Function::MakeList, records, Type::list(element.clone()), span);
        let into = self.unpack(&into.map(Name::clone), &element, span)?;
        let kept = stream.row.ids().iter().filter(|field| !listed.contains(field));
        stream.row = Row::new(kept.chain(into.fields()).copied().collect(), &self.plan.fields, span)?;
        self.pass_on_times(&list, &element, &into);
        self.push(stream, Op::Expand { list, into, feeds_grouping: false }, Verb::Unpivot, span);
        Ok(())
    }

    /// Notes which of the fields that take a list's elements hold a source's times.
    fn pass_on_times(&mut self, list: &Expr, element: &Type, into: &Unpack) {
        let times = times_of(list, &self.plan.fields);
        match (into, element) {
            (Unpack::Whole(field), _) => self.plan.fields.set_times(*field, times),
            (Unpack::Parts(fields), Type::Record(parts)) => {
                for (&field, part) in fields.iter().zip(parts.iter()) {
                    self.plan.fields.set_times(field, TimeField::under(&times, &part.name));
                }
            }
            (Unpack::Parts(_), _) => {}
        }
    }

    /// One name takes an element whole, and several take the fields of a record.
    pub(super) fn unpack(&mut self, names: &[Name], element: &Type, span: Span) -> Result<Unpack, Diagnostic> {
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
    pub(super) fn append_keys(
        &mut self,
        stream: &mut Stream,
        items: &[Item],
        span: Span,
    ) -> Result<Vec<FieldId>, Diagnostic> {
        let mut assignments = Vec::new();
        let keys = self.bind_items(stream, items, "group_by", &mut assignments)?;
        // This refuses two keys of one name.
        Row::new(keys.clone(), &self.plan.fields, span)?;
        if assignments.is_empty() {
            return Ok(keys);
        }
        let mut fields = stream.row.ids().to_vec();
        for (item, &key) in items.iter().zip(&keys) {
            // A bare key in another letter case has been renamed, and takes the place of the field that it names.
            let (None, Some(name)) = (&item.name, item.value.as_name()) else { continue };
            let original = stream.row.find(&name.text, name.span, &self.plan.fields)?;
            if let Some(field) = fields.iter_mut().find(|field| **field == original) {
                *field = key;
            }
        }
        stream.row = Row::new(fields, &self.plan.fields, span)?;
        for &key in &keys {
            stream.row.set(key, &self.plan.fields);
        }
        self.push(stream, Op::Each(assignments), Verb::Each, span);
        Ok(keys)
    }
}
