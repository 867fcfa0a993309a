//! Text with `{{ … }}` in it. Nothing else is special.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::budget::Budget;
use super::compile::TreeBuilder;
use super::data::{Data, utf8};
use super::error::{EvalError, Evaluated, SyntaxError, fail};
use super::eval::Evaluator;
use super::scope::{Name, Scope};
use super::sharing::{MAX_SHARED_BYTES, may_share};
use super::syntax;
use super::text_filters::{RESERVED, RESERVED_BUT_SLASH, push_encoded};
use super::tree::{Node, Reads};
use super::value::Value;
use crate::base::recent::Recent;

const MOST_EXPRESSIONS: usize = 256;

#[derive(Clone)]
pub struct Template {
    source: Box<str>,
    /// Where the text before the first expression ends.
    prefix_end: usize,
    placeholders: Vec<Placeholder>,
    reads: Reads,
}

/// An expression and the text that follows it.
#[derive(Clone)]
struct Placeholder {
    root: Node,
    expression: Range<usize>,
    text_after: Range<usize>,
}

/// Shows no text, which may be secret.
impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Template").field("expressions", &self.placeholders.len()).finish_non_exhaustive()
    }
}

impl Template {
    /// As `compile`, but shared with the other jobs that have the same source.
    pub fn shared(source: &str) -> Result<Arc<Template>, SyntaxError> {
        thread_local!(static RECENT: RefCell<Recent<Template>> = Recent::new(MAX_SHARED_BYTES));
        match source.contains("{{") && may_share(source) {
            true => Recent::get_or_compile(&RECENT, source, Template::compile),
            false => Template::compile(source).map(Arc::new),
        }
    }

    pub fn compile(source: &str) -> Result<Template, SyntaxError> {
        let next_open = |from: usize| source[from..].find("{{").map_or(source.len(), |at| from + at);
        // As in Jinja, `{{-` and `-}}` drop the whitespace beside them.
        let text_between = |from: usize, open: usize| {
            let text = &source[from..open];
            let start = if source[..from].ends_with("-}}") { open - text.trim_start().len() } else { from };
            start..if source[open..].starts_with("{{-") { start + source[start..open].trim_end().len() } else { open }
        };
        let mut open = if source.contains('{') { next_open(0) } else { source.len() };
        let prefix_end = text_between(0, open).end;
        let (mut compiler, mut placeholders) = (TreeBuilder::new(source), Vec::new());
        while open < source.len() {
            if placeholders.len() == MOST_EXPRESSIONS {
                let mend = format!("use at most {MOST_EXPRESSIONS} in one template");
                return Err(SyntaxError::new(source, open, "too many expressions", mend));
            }
            let Some(length) = syntax::find_close(&source[open + 2..]) else {
                let mend = "close it with `}}`, or write `{{ '{{' }}` for the braces themselves";
                return Err(SyntaxError::new(source, open, "an unclosed `{{`", mend));
            };
            let close = open + 2 + length;
            let inner = &source[open + 2..close];
            let inner = inner.strip_prefix('-').unwrap_or(inner);
            let expression = close - inner.len()..close - usize::from(inner.ends_with('-'));
            let root = compiler.compile(expression.clone())?;
            open = next_open(close + 2);
            placeholders.push(Placeholder { root, expression, text_after: text_between(close + 2, open) });
        }
        Ok(Template { source: source.into(), prefix_end, placeholders, reads: compiler.reads })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The whole text, if it holds no expression.
    pub fn literal(&self) -> Option<&str> {
        self.placeholders.is_empty().then_some(&self.source)
    }

    /// The text before the first `{{`.
    pub fn literal_prefix(&self) -> &str {
        &self.source[..self.prefix_end]
    }

    /// Whether it starts with `{{`.
    pub fn is_link(&self) -> bool {
        self.prefix_end == 0 && !self.placeholders.is_empty()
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

    /// The name and first member of each `{{ … }}` that is a plain path. Without any of them, rendering fails.
    pub fn required(&self) -> Vec<(Name, Option<String>)> {
        self.placeholders.iter().filter_map(|placeholder| placeholder.root.plain_path()).collect()
    }

    /// Whether it is exactly one `{{ … }}`, with no text around it.
    pub fn is_single_value(&self) -> bool {
        self.is_link() && matches!(&self.placeholders[..], [only] if only.text_after.is_empty())
    }

    /// An undefined or null value is an error.
    pub fn render(&self, scope: &Scope) -> Result<String, EvalError> {
        self.fill(scope, |out, value, budget| push_plain(out, &value, budget))
    }

    /// The typed value if the template is exactly one `{{ … }}`, and `None` if that is undefined or null. Otherwise text.
    pub fn render_value(&self, scope: &Scope) -> Result<Option<Value>, EvalError> {
        match &self.placeholders[..] {
            [only] if self.is_single_value() => {
                let value = Evaluator::new(scope).value(&only.root);
                let value = value.map_err(|stop| stop.in_expression(&self.source[only.expression.clone()]))?;
                Ok((!value.is_absent()).then_some(value))
            }
            _ => Ok(Some(Value(self.render(scope)?.into()))),
        }
    }

    /// Percent-encodes every value but a leading one, which is a link.
    pub fn render_url(&self, scope: &Scope) -> Result<String, EvalError> {
        let (mut in_path, mut seen) = (true, 0);
        self.fill(scope, |out, value, budget| {
            if out.is_empty() {
                push_plain(out, &value, budget)?;
                return if out.trim().is_empty() { fail("the link is empty") } else { Ok(()) };
            }
            in_path &= !out[std::mem::replace(&mut seen, out.len())..].contains(['?', '#']);
            let text = value.printed(budget)?;
            let is_safe = matches!(value, Data::Safe(_));
            push_encoded(out, &text, if is_safe { RESERVED_BUT_SLASH } else { RESERVED }, budget)?;
            let mut segments = text.split(|byte| is_safe && *byte == b'/');
            if in_path && segments.any(|segment| matches!(segment, b"" | b"." | b"..")) {
                return fail("a segment of a URL's path cannot be empty, `.` or `..`");
            }
            Ok(())
        })
    }

    fn fill(
        &self,
        scope: &Scope,
        mut push: impl FnMut(&mut String, Data, &Budget) -> Evaluated<()>,
    ) -> Result<String, EvalError> {
        let mut out = String::with_capacity(self.source.len() + 32 * self.placeholders.len());
        out.push_str(self.literal_prefix());
        let evaluator = Evaluator::new(scope);
        for placeholder in &self.placeholders {
            let pushed = evaluator.eval(&placeholder.root).and_then(|value| match value {
                Data::Undefined | Data::Null => fail(format!("its value is {}", value.kind())),
                value => push(&mut out, value, &evaluator.budget),
            });
            pushed.map_err(|stop| stop.in_expression(&self.source[placeholder.expression.clone()]))?;
            out.push_str(&self.source[placeholder.text_after.clone()]);
        }
        Ok(out)
    }
}

fn push_plain(out: &mut String, value: &Data, budget: &Budget) -> Evaluated<()> {
    let text = value.printed(budget)?;
    budget.spend(text.len())?;
    out.push_str(utf8(&text));
    Ok(())
}
