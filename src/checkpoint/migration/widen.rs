//! Gives stored values a wider type, by the conversions that the language makes by itself.

use arrow::array::ArrayRef;

use crate::compute::functions::Function;
use crate::data::{Field, Rows, Type};
use crate::eval::{EvalContext, Evaluator};
use crate::plan::{Expr, Fields};
use crate::support::diagnostic::{Diagnostic, Span};

/// Whether `to` is `from` or wider. A decimal may have fewer digits before its point, if the values then fit.
pub fn widens(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Int, Type::Decimal { .. }) => true,
        (Type::Decimal { scale: from, .. }, Type::Decimal { scale: to, .. }) => from <= to,
        (Type::List(from), Type::List(to)) => widens(from, to),
        (Type::Record(from), Type::Record(to)) => {
            let has_wider = |old: &Field| to.iter().any(|new| new.name == old.name && widens(&old.ty, &new.ty));
            from.len() == to.len() && from.iter().all(has_wider)
        }
        _ => from.common(to).as_ref() == Some(to),
    }
}

pub fn all_widen(from: &[Field], to: &[Field]) -> bool {
    from.len() == to.len() && from.iter().zip(to).all(|(from, to)| widens(&from.ty, &to.ty))
}

pub fn widen(values: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef, Diagnostic> {
    if from == to {
        return Ok(values.clone());
    }
    if *from == Type::Null {
        return Ok(arrow::array::new_null_array(&to.to_arrow(), values.len()));
    }
    let mut fields = Fields::default();
    let field = fields.add_unnamed(String::new(), from.clone());
    let widened = Expr::call(Function::Widen, vec![fields.read(field, Span::default())], to.clone(), Span::default());
    Evaluator::new(&widened).array(std::slice::from_ref(values), values.len(), EvalContext::default())
}

/// Widens the first columns, one for each field.
pub fn widen_columns(rows: &Rows, from: &[Field], to: &[Field]) -> Result<Vec<ArrayRef>, Diagnostic> {
    rows.columns.iter().zip(from.iter().zip(to)).map(|(column, (from, to))| widen(column, &from.ty, &to.ty)).collect()
}
