//! Guards minijinja's parser: finds where an expression ends, and refuses what would make it recurse too deep.

use std::ops::Range;

use minijinja::machinery::{ast, parse_expr};

use super::error::SyntaxError;

pub const LONGEST: usize = 2048;
const DEEPEST_BRACKETS: usize = 32;
const MOST_SIGNS_IN_A_ROW: usize = 8;

/// The offsets and values of the bytes outside string literals. A literal shows as its opening quote.
pub fn outside_strings(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let (mut quote, mut escaped) = (None, false);
    text.bytes().enumerate().filter(move |&(_, byte)| {
        let outside = quote.is_none();
        match quote {
            None => quote = matches!(byte, b'\'' | b'"').then_some(byte),
            Some(_) if escaped => escaped = false,
            Some(_) if byte == b'\\' => escaped = true,
            Some(open) if byte == open => quote = None,
            Some(_) => {}
        }
        outside
    })
}

/// The offset of the `}}` that closes the expression at the start of `text`.
pub fn find_close(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let close = outside_strings(text).find(|&(at, byte)| {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 0 => return text[at..].starts_with("}}"),
            b'}' => depth -= 1,
            _ => {}
        }
        false
    });
    close.map(|(at, _)| at)
}

/// Parses `source[span]`. Positions in errors count from the start of `source`.
pub fn parse(source: &str, span: Range<usize>) -> Result<ast::Expr<'_>, SyntaxError> {
    let text = &source[span.clone()];
    let error = |at: usize, problem: &str, mend: &str| SyntaxError::new(source, span.start + at, problem, mend);
    // The spaces in `{{ … }}` do not count.
    if text.len() > LONGEST + 2 || text.trim_ascii().len() > LONGEST {
        return Err(error(0, "an expression longer than 2 KiB", "shorten it"));
    }
    let (mut depth, mut signs) = (0, 0);
    for (at, byte) in outside_strings(text).filter(|(_, byte)| !byte.is_ascii_whitespace()) {
        signs = if byte == b'-' { signs + 1 } else { 0 };
        match byte {
            b'{' if text[at..].starts_with("{{") => {
                return Err(error(at, "`{{` inside an expression", "write the expression without `{{` and `}}`"));
            }
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 0 => return Err(error(at, "a bracket that closes nothing", "remove it")),
            b')' | b']' | b'}' => depth -= 1,
            b'&' => return Err(error(at, "unexpected `&`", "write `and`")),
            b'|' if text[at..].starts_with("||") => return Err(error(at, "unexpected `||`", "write `or`")),
            b'!' if !text[at..].starts_with("!=") => return Err(error(at, "unexpected `!`", "write `not`")),
            _ => {}
        }
        if depth > DEEPEST_BRACKETS || signs > MOST_SIGNS_IN_A_ROW {
            return Err(error(at, "nesting too deep", &format!("use at most {DEEPEST_BRACKETS} levels")));
        }
    }
    parse_expr(text).map_err(|cause| {
        // The parser's messages name kinds of token, never their text.
        let problem = cause.detail().map_or_else(|| cause.kind().to_string(), str::to_owned);
        if problem.contains("end of input") {
            return error(text.trim_end().len(), &problem, "complete the expression");
        }
        let at = cause.range().map_or(0, |range| range.start);
        let mend = match text.as_bytes().get(at) {
            Some(b'=') => "compare with `==`",
            Some(0x80..) => "that is a special space, quote or sign, as pasting leaves; type a plain one",
            _ => "check the operators, quotes and brackets there",
        };
        error(at, &problem, mend)
    })
}
