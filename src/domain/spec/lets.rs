//! A job's `let`.

use super::wire::JobRequest;
use crate::domain::input::{Invalid, require};
use crate::expression::{Expression, Form, Lets, SyntaxError};

const MAX_LETS: usize = 64;

impl JobRequest {
    fn let_sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lets.iter().flatten().filter_map(|(name, source)| Some((name.as_str(), source.as_deref()?)))
    }

    pub fn lets(&self) -> Lets {
        Lets::new(self.let_sources().map(|(name, source)| (name.into(), source.into())).collect())
    }

    /// Checks each let, used or not, so that a fault is named where it was made and not where it is used.
    pub(super) fn check_lets(&self) -> Result<(), Invalid> {
        require(self.let_sources().count() <= MAX_LETS, "let", "may name at most 64 expressions")?;
        let field = |name: &str| format!("let.{name}");
        for (name, source) in self.let_sources() {
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let is_name = is_word && name.len() <= 64 && name.starts_with(|first: char| !first.is_ascii_digit());
            require(is_name, &field(name), "a name takes 1 to 64 of a-z, A-Z, 0-9 and _, and starts with no digit")?;
            Lets::check_alone(source, Form::Expression, Expression::shared)
                .map_err(|error| bad_expression(&field(name), source, &error))?;
        }
        // A let that names an unknown one goes first, or those that use it would be blamed.
        let is_known = |name: &str| self.let_sources().any(|(known, _)| known == name);
        let mut sources: Vec<_> = self.let_sources().collect();
        sources.sort_by_cached_key(|(_, source)| Lets::names_in(source, Form::Expression).all(is_known));
        let lets = self.lets();
        sources.into_iter().try_for_each(|(name, source)| {
            lets.compile(source, Form::Expression, |_| Ok(()))
                .map_err(|error| bad_expression(&field(name), source, &error))
        })
    }

    /// Whether this overlay gives a let that `source`, a formula of the `amended` job, uses.
    pub fn gives_let_of(&self, source: Option<&str>, amended: &JobRequest) -> bool {
        let used = amended.lets_used_by(source.into_iter());
        self.let_sources().any(|(name, _)| used.contains(&name))
    }

    /// The lets that these sources use, directly or through others.
    pub fn lets_used_by<'a>(&'a self, sources: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let form_of = |source: &str| if source.contains("{{") { Form::Template } else { Form::Expression };
        let mut due: Vec<_> = sources.flat_map(|source| Lets::names_in(source, form_of(source))).collect();
        let mut used = Vec::new();
        while let Some(name) = due.pop() {
            if let Some((_, source)) = self.let_sources().find(|(known, _)| *known == name && !used.contains(known)) {
                used.push(name);
                due.extend(Lets::names_in(source, Form::Expression));
            }
        }
        used
    }
}

pub(super) fn bad_expression(field: &str, source: &str, error: &SyntaxError) -> Invalid {
    let hint = if source.trim_start().starts_with("{{") { " (an expression takes no {{ }})" } else { "" };
    Invalid::new(field, format!("{error}{hint}"))
}
