//! The `capture` filter: regular expressions at a bounded price.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use regex::{Regex, RegexBuilder};

use super::budget::{Budget, ITEM};
use super::builtins::Args;
use super::data::{Data, utf8};
use super::eval::{Outcome, fail};
use super::text_filters::on_text;

const LONGEST_PATTERN: usize = 2048;
const LARGEST_PROGRAM: usize = 1 << 20;
const COMPILING_PRICE: usize = 4 << 20;
const MOST_FOLDED_CLASSES: usize = 6;
const MOST_CACHED: usize = 64;

/// Jobs are compiled each time they are picked up, and a regular expression takes far longer than all the rest.
static CACHE: LazyLock<Mutex<HashMap<String, Arc<Pattern>>>> = LazyLock::new(Mutex::default);

pub struct Pattern {
    regex: Regex,
    /// The price of searching one byte, at worst.
    price: usize,
    /// Plain text that every match starts with.
    prefix: String,
}

/// Never quotes the pattern.
pub struct BadPattern {
    pub problem: String,
    pub mend: &'static str,
}

pub fn compile(source: &str) -> Result<Arc<Pattern>, BadPattern> {
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let too_large = || BadPattern {
        problem: "too large a regular expression".into(),
        mend: "repeat less, or write `[A-Za-z0-9_]` for `\\w`",
    };
    if source.len() > LONGEST_PATTERN {
        return Err(too_large());
    }
    if let Some(pattern) = cache().get(source) {
        return Ok(pattern.clone());
    }
    if folded_classes(source) > MOST_FOLDED_CLASSES {
        let mend = "drop `(?i)` and put `| lower` before `capture`";
        return Err(BadPattern { problem: "too many classes in a pattern that ignores case".into(), mend });
    }
    let mut builder = RegexBuilder::new(source);
    builder.size_limit(LARGEST_PROGRAM).dfa_size_limit(LARGEST_PROGRAM).nest_limit(32);
    let regex = builder.build().map_err(|error| match error {
        // The lines before the last show the pattern.
        regex::Error::Syntax(report) => BadPattern {
            problem: format!("a bad regular expression ({})", report.rsplit("\nerror: ").next().unwrap_or_default()),
            mend: "correct it, and write each backslash twice inside quotes",
        },
        _ => too_large(),
    })?;
    let price = states(source).saturating_mul(4 + regex.captures_len() / 4);
    let pattern = Arc::new(Pattern { regex, price, prefix: literal_prefix(source).to_owned() });
    let mut cache = cache();
    if cache.len() == MOST_CACHED {
        cache.clear();
    }
    cache.insert(source.to_owned(), pattern.clone());
    Ok(pattern)
}

/// An upper bound on the wide classes whose case must be folded. Each takes milliseconds, whatever the size limit.
fn folded_classes(source: &str) -> usize {
    let mut flags = source.split("(?").skip(1).filter_map(|group| group.split([':', ')', '<']).next());
    let wide = ["\\W", "\\S", "\\D", "\\p", "\\P", "\\x", "\\u", "\\U", "[^", "[:^"];
    if flags.any(|flags| flags.contains('i')) && (!source.is_ascii() || wide.iter().any(|mark| source.contains(mark))) {
        ["[", "\\p", "\\P", "&&", "--", "~~"].iter().map(|mark| source.matches(mark).count()).sum()
    } else {
        0
    }
}

/// An upper bound on the states that a search can be in at once: the pattern's length, with repeats written out.
fn states(source: &str) -> usize {
    let is_spaced = source.contains("(?") && source.contains('x') && source.contains(char::is_whitespace);
    let states = source.match_indices('{').fold(source.len().max(1), |states, (at, _)| {
        let counts = source[at + 1..].split('}').next().unwrap_or_default().split(',');
        let times = counts.filter_map(|count| count.trim().parse::<usize>().ok()).max().unwrap_or(1).max(1);
        let repeats_one = !is_spaced && !source[..at].ends_with([')', '}', '*', '+', '?']);
        if repeats_one { states.saturating_add(times) } else { states.saturating_mul(times) }
    });
    states.min(LARGEST_PROGRAM / 16)
}

fn literal_prefix(source: &str) -> &str {
    if source.replace("\\\\", "").replace("\\|", "").contains('|') {
        return "";
    }
    let (prefix, rest) = source.split_at(source.find(|found| "\\.+*?()[]{}^$".contains(found)).unwrap_or(source.len()));
    // A quantifier may make the last character optional.
    let mut kept = prefix.chars();
    if rest.starts_with(['*', '?', '{', '+']) {
        kept.next_back();
    }
    kept.as_str()
}

/// The patterns that one evaluation has paid for. The price does not depend on the cache, so neither does the result.
#[derive(Default)]
pub struct Patterns(RefCell<Vec<Arc<Pattern>>>);

impl Patterns {
    fn get(&self, source: &str, budget: &Budget) -> Outcome<Arc<Pattern>> {
        let mut paid = self.0.borrow_mut();
        if let Some(pattern) = paid.iter().find(|pattern| pattern.regex.as_str() == source) {
            return Ok(pattern.clone());
        }
        budget.spend(COMPILING_PRICE * (1 + folded_classes(source).min(MOST_FOLDED_CLASSES)))?;
        let pattern = compile(source).or_else(|bad| fail(format!("{}; {}", bad.problem, bad.mend)))?;
        paid.push(pattern.clone());
        Ok(pattern)
    }
}

/// The first group of the first match, or the whole match if the pattern has no group.
pub fn capture(value: Data, args: &Args<'_>) -> Outcome<Data> {
    if value.is_absent() {
        return Ok(Data::Undefined);
    }
    if args.values[0].text_bytes().is_none() {
        return fail(format!("the pattern is {}, not text", args.values[0].kind()));
    }
    let pattern = args.patterns.get(utf8(&args.text(0)?), args.budget)?;
    on_text(value, args, |bytes, text| {
        let start = text.find(&pattern.prefix);
        args.budget.search(start.unwrap_or(text.len()))?;
        let Some(text) = start.map(|start| &text[start..]) else { return Ok(Data::Undefined) };

        // A search cannot be interrupted, so it gets only as much text as half the budget would cover at worst.
        let window = &text[..text.floor_char_boundary(args.budget.left() / 2 / pattern.price)];
        args.budget.spend((window.len() + 1) * pattern.price + ITEM)?;
        let groups = pattern.regex.captures(window);
        let end = groups.as_ref().and_then(|groups| groups.get(0)).map_or(window.len(), |whole| whole.end());
        if window.len() < text.len() && end == window.len() {
            return fail("the text is too long for this pattern; start the pattern with plain text, or slice the text");
        }
        let group = groups.and_then(|groups| groups.get(usize::from(groups.len() > 1)));
        Ok(group.map_or(Data::Undefined, |group| Data::Text(bytes.slice_ref(group.as_str().as_bytes()))))
    })
}
