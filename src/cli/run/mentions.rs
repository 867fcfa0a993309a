//! Which columns a job or `-o` names.
//!
//! They are needed before the table can be read, and a job cannot be compiled without a row. So sources are scanned.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::expression::{Expression, Name, Scope, Template};

const STRING: &str = r#"'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*""#;

pub static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"(?s)\{{\{{(?:{STRING}|.)*?\}}\}}")).expect("it is valid"));

/// A name with its first member. Strings and later members match too, so that neither is taken for a name.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let member = format!(r"\s*\.\s*(?<word>\w+)(?<call>\s*\()?|\s*\[\s*(?<quoted>{STRING})\s*\]");
    Regex::new(&format!(r"(?s){STRING}|\.\s*\w+|(?<name>\w+)(?:{member})?")).expect("it is valid")
});

#[derive(Clone, Default)]
pub struct Mentions {
    /// As the sources spell them.
    pub columns: Vec<String>,
    /// `row` is also used as a whole, so any column may be read.
    pub reads_whole_row: bool,
}

impl Mentions {
    /// These two give whether the source mentions `row`.
    pub fn scan_template(&mut self, template: &str) -> bool {
        PLACEHOLDER.find_iter(template).filter(|code| self.scan_expression(code.as_str())).count() > 0
    }

    pub fn scan_expression(&mut self, code: &str) -> bool {
        let mut is_mentioned = false;
        for token in TOKEN.captures_iter(code).filter(|token| is_name(token, "row")) {
            is_mentioned = true;
            match member(&token) {
                Some(column) if self.columns.contains(&column) => {}
                Some(column) => self.columns.push(column),
                None => self.reads_whole_row = true,
            }
        }
        is_mentioned
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty() && !self.reads_whole_row
    }
}

fn is_name(token: &Captures, name: &str) -> bool {
    token.name("name").is_some_and(|found| found.as_str() == name)
}

fn member(token: &Captures) -> Option<String> {
    match token.name("quoted") {
        Some(quoted) => Expression::compile(quoted.as_str()).ok()?.eval(&Scope::default()).ok()?.to_text(),
        None => token.name("word").filter(|_| token.name("call").is_none()).map(|word| word.as_str().into()),
    }
}

pub fn mentions(template: &str, name: &str) -> bool {
    PLACEHOLDER.find_iter(template).any(|code| TOKEN.captures_iter(code.as_str()).any(|token| is_name(&token, name)))
}

pub fn renamed<'a>(template: &'a str, from: &str, to: &str) -> Cow<'a, str> {
    let rename = |token: &Captures| match is_name(token, from) {
        true => token[0].replacen(from, to, 1),
        false => token[0].to_owned(),
    };
    PLACEHOLDER.replace_all(template, |code: &Captures| TOKEN.replace_all(&code[0], &rename).into_owned())
}

/// A name that the template reads, though it is not among `known`.
pub fn other_name(template: &Template, known: &[Name]) -> Option<Name> {
    Name::ALL.into_iter().find(|name| !known.contains(name) && template.reads(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_members_of_the_name_row_are_columns() {
        for (template, columns, reads_whole_row) in [
            ("{{ row.sku }}/{{ row [ 'Product URL' ] | trim }}{{ row.sku }}", &["sku", "Product URL"][..], false),
            (r#"{{ row["a}}'b"] ~ row.größe.x }}"#, &["a}}'b", "größe"], false),
            ("a row.Then {{ body.row.a ~ 'row.b' ~ arrow.c ~ body[0].row.d }}", &[], false),
            ("{{ row.get('note') }}", &[], true),
            ("{{ row[vars.column] or row.a }}", &["a"], true),
        ] {
            let mut found = Mentions::default();
            found.scan_template(template);
            assert_eq!(found.columns, columns, "{template}");
            assert_eq!(found.reads_whole_row, reads_whole_row, "{template}");
        }
        assert_eq!(
            renamed("part{{ part.name ~ row.part ~ 'part' }}", "part", "item"),
            "part{{ item.name ~ row.part ~ 'part' }}"
        );
    }
}
