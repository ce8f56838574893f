//! Binds a program's statements.

pub mod new_fields;
pub mod outline;
pub mod recovery;
pub mod side_plans;
pub mod stages;
pub mod statements;
