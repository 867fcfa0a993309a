//! What can go wrong in compiling and in evaluating.

use std::borrow::Cow;

/// Quotes nothing of the source but an offending identifier, since the source may be a header's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at position {position}; {mend}")]
pub struct SyntaxError {
    problem: String,
    /// In characters, from 1.
    pub(super) position: usize,
    mend: String,
}

impl SyntaxError {
    /// An error at byte `offset` of `source`.
    pub(super) fn new(source: &str, offset: usize, problem: impl Into<String>, mend: impl Into<String>) -> SyntaxError {
        let position = source.char_indices().take_while(|(at, _)| *at < offset).count() + 1;
        SyntaxError { problem: problem.into(), position, mend: mend.into() }
    }

    /// The same fault at byte `offset` of another source, with `lead` before its problem.
    pub(super) fn moved(self, source: &str, offset: usize, lead: &str) -> SyntaxError {
        SyntaxError::new(source, offset, format!("{lead}{}", self.problem), self.mend)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// The expression called `give_up` with this message.
    #[error("{0}")]
    GaveUp(String),
    /// Names the expression and the cause, and never a value or a template's literal text.
    #[error("{0}")]
    Failed(String),
}

/// Why an evaluation stopped, before the expression's source is added to make an [`EvalError`].
pub enum EvalStop {
    GaveUp(String),
    /// The cause. It names kinds of value, never values.
    Failed(Cow<'static, str>),
}

pub type Evaluated<T> = Result<T, EvalStop>;

pub fn fail<T>(cause: impl Into<Cow<'static, str>>) -> Evaluated<T> {
    Err(EvalStop::Failed(cause.into()))
}

impl EvalStop {
    pub fn in_expression(self, source: &str) -> EvalError {
        const SHOWN: usize = 200;
        match self {
            EvalStop::GaveUp(message) => EvalError::GaveUp(message),
            EvalStop::Failed(cause) => {
                let source = source.trim();
                let shown = source.char_indices().nth(SHOWN).map_or(source, |(at, _)| &source[..at]);
                let more = if shown.len() < source.len() { "…" } else { "" };
                EvalError::Failed(format!("expression `{shown}{more}`: {cause}"))
            }
        }
    }
}
