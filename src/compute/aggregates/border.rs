//! The variants of built-in aggregates that other modules still match on.
// BORDER: delete this file, let `AggregateFunction::Builtin` hold a `BuiltinAggregate`, and drop each `.resolve()` and
// `Builtin::from`. Before that:
// - exec/operators/aggregate/large_groups.rs matches on `builtin.definition.properties.holistic`, and takes
//   `builtin.parameter.unwrap_or(0.5)` as the share. There and in stored.rs, say `BuiltinAggregate`.
// - explain/operator.rs shows `builtin.parameter`.
// - bind/operators/window.rs makes its edges from `BuiltinAggregate::new(&MIN)` and `BuiltinAggregate::new(&MAX)`,
//   and names them by `builtin.definition.name`.

use arrow::array::ArrayRef;

use super::definition::Holistic;
use super::{Accumulator, AggregateDef, BuiltinAggregate};
use crate::data::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builtin {
    CountDistinct,
    Median,
    Quantile(f64),
    ApproxQuantile(f64),
    Min,
    Max,
    Other(BuiltinAggregate),
}

impl From<BuiltinAggregate> for Builtin {
    fn from(builtin: BuiltinAggregate) -> Builtin {
        match (builtin.definition.properties.holistic, builtin.parameter) {
            (Some(Holistic::CountDistinct), _) => Builtin::CountDistinct,
            (Some(Holistic::Quantile), None) => Builtin::Median,
            (Some(Holistic::Quantile), Some(share)) => Builtin::Quantile(share),
            (None, Some(share)) => Builtin::ApproxQuantile(share),
            (None, None) => Builtin::Other(builtin),
        }
    }
}

impl Builtin {
    pub fn resolve(self) -> BuiltinAggregate {
        let (name, parameter) = match self {
            Builtin::CountDistinct => ("count_distinct", None),
            Builtin::Median => ("median", None),
            Builtin::Quantile(share) => ("quantile", Some(share)),
            Builtin::ApproxQuantile(share) => ("approx_quantile", Some(share)),
            Builtin::Min => ("min", None),
            Builtin::Max => ("max", None),
            Builtin::Other(builtin) => return builtin,
        };
        BuiltinAggregate { definition: AggregateDef::named(name).expect("it is in the table"), parameter }
    }

    pub fn name(self) -> &'static str {
        self.resolve().definition.name
    }

    pub fn accumulator(self, arguments: &[Type]) -> Box<dyn Accumulator> {
        self.resolve().accumulator(arguments)
    }

    pub fn partial_from_result(self, result: ArrayRef) -> Vec<ArrayRef> {
        self.resolve().partial_from_result(result)
    }
}
