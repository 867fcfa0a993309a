//! Jinja expressions, and templates that hold them.
//!
//! minijinja parses the source. Its own evaluator is not used, because its operators cannot be given polld's rules and
//! its fuel does not count all of their work. `docs/architecture.md` has the cases.
//!
//! The files are layers, and each imports only from those before it: `error`, `meter`, `budget`, `number`, `data`,
//! `access`, `scope`, `value`, `operators`, `pattern`, `args`, `text_filters`, `list_filters`, `builtins`, `tree`,
//! `syntax`, `lets`, `compile`, `sharing`, `eval`, `template`.

mod access;
mod args;
mod budget;
mod builtins;
mod compile;
mod data;
mod error;
mod eval;
mod lets;
mod list_filters;
mod meter;
mod number;
mod operators;
mod pattern;
mod scope;
mod sharing;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod text_filters;
mod tree;
mod value;

use std::cell::RefCell;
use std::sync::Arc;

pub use self::access::REPLY_FIELDS;
use self::compile::TreeBuilder;
pub use self::error::{EvalError, SyntaxError};
use self::eval::Evaluator;
pub use self::lets::{Form, Lets};
pub use self::meter::{as_accepted, if_quick, is_accepted, with_one_budget};
pub use self::scope::{Name, Names, Scope, ScopePart};
use self::sharing::{MAX_SHARED_BYTES, may_share};
pub use self::template::Template;
use self::tree::{Node, Reads};
pub use self::value::Value;
use crate::base::recent::Recent;

#[derive(Clone, Debug)]
pub struct Expression {
    source: Box<str>,
    root: Node,
    reads: Reads,
}

impl Expression {
    /// As `compile`, but shared with the other jobs that have the same source.
    pub fn shared(source: &str) -> Result<Arc<Expression>, SyntaxError> {
        thread_local!(static RECENT: RefCell<Recent<Expression>> = Recent::new(MAX_SHARED_BYTES));
        match may_share(source) {
            true => Recent::get_or_compile(&RECENT, source, Expression::compile),
            false => Expression::compile(source).map(Arc::new),
        }
    }

    pub fn compile(source: &str) -> Result<Expression, SyntaxError> {
        let mut compiler = TreeBuilder::new(source);
        let root = compiler.compile(0..source.len())?;
        Ok(Expression { source: source.into(), root, reads: compiler.reads })
    }

    pub fn reads(&self, name: Name) -> bool {
        self.reads.has(name)
    }

    /// The `X` of each `NAME.X` and `NAME['X']`, sorted, once each.
    pub fn members(&self, name: Name) -> &[String] {
        self.reads.members(name)
    }

    /// The same, or `None` if it may read any member.
    pub fn only_members(&self, name: Name) -> Option<&[String]> {
        self.reads.only_members(name)
    }

    /// Whether it may read the `url` of a reply under that name.
    pub fn may_read_url(&self, name: Name) -> bool {
        self.reads.may_read_url(name)
    }

    pub fn eval(&self, scope: &Scope) -> Result<Value, EvalError> {
        self.eval_noting_names(scope).map(|(value, _)| value)
    }

    /// Also gives the names that were looked up, which leaves out those in branches that were not taken.
    pub fn eval_noting_names(&self, scope: &Scope) -> Result<(Value, Names), EvalError> {
        let evaluator = Evaluator::new(scope);
        let value = evaluator.value(&self.root).map_err(|stop| stop.in_expression(&self.source))?;
        Ok((value, evaluator.used.get()))
    }

    pub fn source(&self) -> &str {
        &self.source
    }
}
