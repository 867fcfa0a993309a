//! Regular expressions at a bounded price.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use regex::{Regex, RegexBuilder};
use regex_syntax::ast::{self, Ast, ClassSetItem, Flag};
use regex_syntax::hir::{self, Class, Hir, HirKind};

use super::budget::{Budget, ITEM};
use super::error::{Evaluated, fail};
use super::meter;

const LONGEST_PATTERN: usize = 2048;
const DEEPEST_NESTING: u32 = 32;
const LARGEST_PROGRAM: usize = 1 << 20;
const MOST_FOLDED_CLASSES: usize = 6;
const MOST_CACHED: usize = 64;

/// The price of compiling the largest program, and also that of folding the case of one wide class.
const FULL_PRICE: usize = 4 << 20;
const LEAST_PRICE: usize = 64 << 10;
const PRICE_PER_RANGE: usize = 512;

/// A pattern is compiled when it is used, and that takes far longer than most searches.
static CACHE: LazyLock<Mutex<HashMap<String, Arc<Pattern>>>> = LazyLock::new(Mutex::default);

pub struct Pattern {
    regex: Regex,
    pub compiling_price: usize,
    /// The price of searching one byte, at worst.
    byte_price: usize,
    /// Plain text that every match starts with.
    prefix: String,
}

/// Never quotes the pattern.
pub struct BadPattern {
    pub problem: String,
    pub mend: &'static str,
}

impl BadPattern {
    fn syntax(cause: impl std::fmt::Display) -> BadPattern {
        let mend = "correct it, and write each backslash twice inside quotes";
        BadPattern { problem: format!("a bad regular expression ({cause})"), mend }
    }

    fn too_large() -> BadPattern {
        let mend = "repeat less, or write `[A-Za-z0-9_]` for `\\w`";
        BadPattern { problem: "too large a regular expression".into(), mend }
    }
}

fn cache() -> MutexGuard<'static, HashMap<String, Arc<Pattern>>> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pattern {
    pub fn get(source: &str) -> Result<Arc<Pattern>, BadPattern> {
        if source.len() > LONGEST_PATTERN {
            return Err(BadPattern::too_large());
        }
        if let Some(pattern) = cache().get(source) {
            return Ok(pattern.clone());
        }
        // The price is known only afterwards, so compiling never counts as quick. The caller discards this error.
        if !meter::count_time(usize::MAX) {
            return Err(BadPattern::too_large());
        }
        let pattern = Arc::new(Pattern::compile(source)?);
        let mut cache = cache();
        if cache.len() == MOST_CACHED {
            cache.extract_if(|_, _| true).next();
        }
        cache.insert(source.to_owned(), pattern.clone());
        Ok(pattern)
    }

    fn compile(source: &str) -> Result<Pattern, BadPattern> {
        let mut parser = ast::parse::ParserBuilder::new().nest_limit(DEEPEST_NESTING).build();
        let syntax = parser.parse(source).map_err(|error| BadPattern::syntax(error.kind()))?;
        let Ok(folded_classes) = ast::visit(&syntax, FoldedClasses::default());
        if folded_classes > MOST_FOLDED_CLASSES {
            let mend = "drop `(?i)` and put `| lower` before `capture`";
            return Err(BadPattern { problem: "too many classes in a pattern that ignores case".into(), mend });
        }
        let meaning = hir::translate::Translator::new().translate(source, &syntax);
        let meaning = meaning.map_err(|error| BadPattern::syntax(error.kind()))?;
        let regex = RegexBuilder::new(source).size_limit(LARGEST_PROGRAM).dfa_size_limit(LARGEST_PROGRAM).build();
        let regex = regex.map_err(|_| BadPattern::too_large())?;

        let ranges = written_out(&meaning, |class| match class {
            Class::Unicode(class) => class.ranges().len(),
            Class::Bytes(class) => class.ranges().len(),
        });
        let states = written_out(&meaning, |_| 1);
        Ok(Pattern {
            compiling_price: (LEAST_PRICE + ranges * PRICE_PER_RANGE).min(FULL_PRICE) + folded_classes * FULL_PRICE,
            byte_price: states * (4 + regex.captures_len() / 4),
            prefix: literal_prefix(&meaning).to_owned(),
            regex,
        })
    }

    /// The first group of the first match, or the whole match if the pattern has no group.
    pub fn capture<'t>(&self, text: &'t str, budget: &Budget) -> Evaluated<Option<&'t str>> {
        let start = text.find(&self.prefix);
        budget.search(start.unwrap_or(text.len()))?;
        let Some(text) = start.map(|start| &text[start..]) else { return Ok(None) };

        // A search cannot be interrupted, so it gets only as much text as half the budget would cover at worst.
        let window = &text[..text.floor_char_boundary(budget.left() / 2 / self.byte_price)];
        budget.spend((window.len() + 1) * self.byte_price + ITEM)?;
        let groups = self.regex.captures(window);
        let end = groups.as_ref().and_then(|groups| groups.get(0)).map_or(window.len(), |whole| whole.end());
        if window.len() < text.len() && end == window.len() {
            return fail("the text is too long for this pattern; start the pattern with plain text, or slice the text");
        }
        Ok(groups.and_then(|groups| groups.get(usize::from(groups.len() > 1))).map(|group| group.as_str()))
    }
}

/// The size of a pattern with its repeats written out, where a character counts 1 and a class as `class_size` says.
fn written_out(pattern: &Hir, class_size: fn(&Class) -> usize) -> usize {
    let size = match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().count(),
        HirKind::Class(class) => class_size(class),
        HirKind::Capture(group) => 2 + written_out(&group.sub, class_size),
        HirKind::Repetition(repeat) => {
            let times = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            written_out(&repeat.sub, class_size).saturating_mul(times).saturating_add(1)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(|part| written_out(part, class_size)).sum()
        }
    };
    size.clamp(1, LARGEST_PROGRAM / 16)
}

fn literal_prefix(pattern: &Hir) -> &str {
    match pattern.kind() {
        HirKind::Literal(literal) => std::str::from_utf8(&literal.0).unwrap_or_default(),
        HirKind::Capture(group) => literal_prefix(&group.sub),
        HirKind::Concat(parts) => literal_prefix(&parts[0]),
        _ => "",
    }
}

/// Finds an upper bound on the wide classes whose case must be folded. Each takes milliseconds, whatever the size limit.
#[derive(Default)]
struct FoldedClasses {
    ignores_case: bool,
    has_wide_class: bool,
    classes: usize,
}

impl ast::Visitor for FoldedClasses {
    type Output = usize;
    type Err = Infallible;

    fn finish(self) -> Result<usize, Infallible> {
        Ok(if self.ignores_case && self.has_wide_class { self.classes } else { 0 })
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Infallible> {
        let ignores_case = |flags: &ast::Flags| flags.flag_state(Flag::CaseInsensitive) == Some(true);
        match node {
            Ast::Flags(set) => self.ignores_case |= ignores_case(&set.flags),
            Ast::Group(group) => self.ignores_case |= group.flags().is_some_and(ignores_case),
            Ast::ClassUnicode(_) | Ast::ClassBracketed(_) => self.classes += 1,
            _ => {}
        }
        self.has_wide_class |= match node {
            Ast::ClassBracketed(class) => class.negated,
            other => matches!(other, Ast::ClassUnicode(_)),
        };
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.classes += usize::from(matches!(item, ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_)));
        self.has_wide_class |= match item {
            ClassSetItem::Range(range) => !range.end.c.is_ascii(),
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Perl(class) => class.negated,
            ClassSetItem::Bracketed(class) => class.negated,
            other => matches!(other, ClassSetItem::Unicode(_)),
        };
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ast::ClassSetBinaryOp) -> Result<(), Infallible> {
        self.classes += 1;
        Ok(())
    }
}

/// The patterns that one evaluation has paid for.
#[derive(Default)]
pub struct PaidPatterns(RefCell<HashMap<String, Arc<Pattern>>>);

impl PaidPatterns {
    pub fn get(&self, source: &str, budget: &Budget) -> Evaluated<Arc<Pattern>> {
        let mut paid = self.0.borrow_mut();
        if let Some(pattern) = paid.get(source) {
            return Ok(pattern.clone());
        }
        // An evaluation that fails may be one of many, so a bad pattern must not be free.
        let pattern = Pattern::get(source);
        budget.spend_without_time(pattern.as_ref().map_or(FULL_PRICE, |pattern| pattern.compiling_price))?;
        let pattern = pattern.or_else(|bad| fail(format!("{}; {}", bad.problem, bad.mend)))?;
        paid.insert(source.to_owned(), pattern.clone());
        Ok(pattern)
    }
}
