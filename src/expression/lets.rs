//! A job's named expressions. `let.NAME` is written out, in brackets, before its formula is compiled. So it is evaluated
//! where it is used, and is held to that formula's limits.

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::error::SyntaxError;
use super::syntax::{LONGEST, find_close, outside_strings};
use crate::base::text::suggest;

/// A few bytes can stand for 2 KiB, so without this a small job could cost as much to compile as the largest.
const MOST_WRITTEN_OUT_BYTES: usize = 512 * 1024;

static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)^\s*(?:\.\s*(\w+)|\[\s*'(\w+)'\s*\]|\[\s*"(\w+)"\s*\])"#).expect("it is valid")
});

/// How a source is read.
#[derive(Clone, Copy)]
pub enum Form {
    Expression,
    Template,
}

#[derive(Default)]
pub struct Lets {
    sources: Vec<(String, String)>,
    written_out_bytes: Cell<usize>,
}

/// One `let.NAME` in a source.
struct Use<'a> {
    span: Range<usize>,
    /// `None` where no name follows `let`.
    name: Option<&'a str>,
}

/// Why a use cannot be written out: the problem, and its mend.
type BadUse = (String, String);

impl Lets {
    /// Takes each name with its source.
    pub fn new(sources: Vec<(String, String)>) -> Lets {
        Lets { sources, written_out_bytes: Cell::default() }
    }

    /// Compiles `source` with its lets written out. An error's position is one in `source`.
    pub fn compile<T>(
        &self,
        source: &str,
        form: Form,
        compile: impl Fn(&str) -> Result<T, SyntaxError>,
    ) -> Result<T, SyntaxError> {
        let uses = uses_in(source, form);
        let Some(first) = uses.first() else { return compile(source) };
        let whole = replace(source, &uses, |used| {
            let mut text = String::new();
            self.write_out(used.name, &mut Vec::new(), &mut text)
                .map_err(|(problem, mend)| SyntaxError::new(source, used.span.start, problem, mend))?;
            Ok(text)
        })?;
        compile(&whole).map_err(|error| {
            Lets::check_alone(source, form, compile)
                .err()
                .unwrap_or_else(|| error.moved(source, first.span.start, "with each `let` written out, "))
        })
    }

    /// Finds the faults of `source` itself, whatever the lets that it uses may hold.
    pub fn check_alone<T>(
        source: &str,
        form: Form,
        compile: impl Fn(&str) -> Result<T, SyntaxError>,
    ) -> Result<(), SyntaxError> {
        let stand_in = |used: &Use| Ok(format!("{:1$}", "(0)", used.span.len()));
        compile(&replace(source, &uses_in(source, form), stand_in)?).map(drop)
    }

    /// The names that `source` uses, directly.
    pub fn names_in(source: &str, form: Form) -> impl Iterator<Item = &str> {
        uses_in(source, form).into_iter().filter_map(|used| used.name)
    }

    /// `path` holds the lets that are being written out around this one.
    fn write_out<'a>(&'a self, name: Option<&str>, path: &mut Vec<&'a str>, out: &mut String) -> Result<(), BadUse> {
        let (name, source) = self.find(name)?;
        if let Some(start) = path.iter().position(|outer| *outer == name) {
            let circle = format!("a circle of lets ({} uses {name})", path[start..].join(" uses "));
            return Err((circle, "a let cannot use itself".into()));
        }
        path.push(name);
        self.push(out, "(")?;
        let mut written = 0;
        for used in uses_in(source, Form::Expression) {
            self.push(out, &source[written..used.span.start])?;
            self.write_out(used.name, path, out)?;
            written = used.span.end;
        }
        self.push(out, &source[written..])?;
        path.pop();
        self.push(out, ")")
    }

    fn find(&self, name: Option<&str>) -> Result<(&str, &str), BadUse> {
        let name = name.ok_or_else(|| ("`let` with no name".to_owned(), "write `let.NAME`".to_owned()))?;
        if let Some((name, source)) = self.sources.iter().find(|(known, _)| known == name) {
            return Ok((name, source.trim()));
        }
        let mend = match self.sources.is_empty() {
            true => "define it in the job's `let`".into(),
            false => suggest(name, self.sources.iter().map(|(known, _)| known.as_str())),
        };
        Err((format!("unknown let `{name:.40}`"), mend))
    }

    fn push(&self, out: &mut String, text: &str) -> Result<(), BadUse> {
        self.written_out_bytes.update(|bytes| bytes + text.len());
        if out.len() + text.len() > LONGEST {
            return Err(("a let that is longer than 2 KiB when written out".into(), "shorten it".into()));
        }
        if self.written_out_bytes.get() > MOST_WRITTEN_OUT_BYTES {
            return Err(("lets that together pass 512 KiB when written out".into(), "use them less often".into()));
        }
        out.push_str(text);
        Ok(())
    }
}

fn replace(
    source: &str,
    uses: &[Use],
    by: impl Fn(&Use) -> Result<String, SyntaxError>,
) -> Result<String, SyntaxError> {
    let (mut out, mut written) = (String::new(), 0);
    for used in uses {
        out.extend([&source[written..used.span.start], &by(used)?]);
        written = used.span.end;
    }
    Ok(out + &source[written..])
}

fn uses_in(source: &str, form: Form) -> Vec<Use<'_>> {
    let mut uses = Vec::new();
    match form {
        _ if !source.contains("let") => {}
        Form::Expression => find_uses(source, 0..source.len(), &mut uses),
        Form::Template => {
            let mut from = 0;
            while let Some(start) = source[from..].find("{{").map(|open| from + open + 2)
                && let Some(length) = find_close(&source[start..])
            {
                find_uses(source, start..start + length, &mut uses);
                from = start + length + 2;
            }
        }
    }
    uses
}

/// `let` counts where it is a whole word, outside strings, and no member of something else.
fn find_uses<'a>(source: &'a str, expression: Range<usize>, uses: &mut Vec<Use<'a>>) {
    let text = &source[expression.clone()];
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut end = 0;
    for (at, _) in outside_strings(text).filter(|&(at, _)| text.as_bytes()[at..].starts_with(b"let")) {
        let (before, after) = (&text[..at], &text[at + 3..]);
        if at < end || before.ends_with(is_in_word) || after.starts_with(is_in_word) || before.trim_end().ends_with('.')
        {
            continue;
        }
        let member = MEMBER.captures(after).map(|found| found.extract::<1>());
        end = at + 3 + member.map_or(0, |(whole, _)| whole.len());
        uses.push(Use { span: expression.start + at..expression.start + end, name: member.map(|(_, [name])| name) });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn written_out(source: &str, form: Form) -> Result<String, SyntaxError> {
        let sources = [("a", "1 + 2\n"), ("b", "let.a * 3"), ("let", "'é'")];
        let lets = Lets::new(sources.map(|(name, source)| (name.into(), source.into())).into());
        lets.compile(source, form, |whole| Ok(whole.to_owned()))
    }

    #[test]
    fn only_a_use_is_written_out() {
        for (source, form, whole) in [
            ("let.b - let['a']", Form::Expression, "((1 + 2) * 3) - (1 + 2)"),
            (r#"[let . a, let["let"], let.let.a]"#, Form::Expression, "[(1 + 2), ('é'), ('é').a]"),
            ("body.let.a ~ body. let.a ~ outlet.a ~ letter", Form::Expression, ""),
            (r"'let.a' ~ 'it\'s let.a'", Form::Expression, ""),
            (
                "let.a's {{ let.a }}, {{ '}}' ~ let.a }} let.a",
                Form::Template,
                "let.a's {{ (1 + 2) }}, {{ '}}' ~ (1 + 2) }} let.a",
            ),
        ] {
            assert_eq!(written_out(source, form).unwrap(), if whole.is_empty() { source } else { whole });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_source_is_written_out_or_refused(source in r#"(let|let\.a|\{\{|\}\}|[.'"\\\[\] bé]){0,16}"#) {
            for form in [Form::Expression, Form::Template] {
                if let Ok(whole) = written_out(&source, form) {
                    prop_assert_eq!(Lets::names_in(&whole, form).count(), 0, "{}", whole);
                }
            }
        }
    }
}
