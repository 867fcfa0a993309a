//! Filters and tests on text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::args::Args;
use super::budget::{Budget, ITEM};
use super::data::{Data, append, utf8};
use super::error::{Evaluated, fail};

/// All but RFC 3986's unreserved characters.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub const RESERVED_BUT_SLASH: &AsciiSet = &RESERVED.remove(b'/');

/// Runs `change` on a value's text. Undefined and null pass through, so that a missing value never turns into "".
fn on_text(value: Data, args: &Args<'_>, change: impl FnOnce(&Bytes, &str) -> Evaluated<Data>) -> Evaluated<Data> {
    if value.is_absent() {
        return Ok(value);
    }
    let bytes = value.printed(args.budget)?;
    args.budget.decode(&bytes)?;
    change(&bytes, utf8(&bytes))
}

pub fn string(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    if value.is_undefined() { Ok(value) } else { value.printed(args.budget).map(Data::Text) }
}

pub fn tojson(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    if value.is_undefined() { Ok(value) } else { value.json_text(args.budget).map(Data::Text) }
}

pub fn safe(value: Data, _: &Args<'_>) -> Evaluated<Data> {
    Ok(if let Data::Text(text) = value { Data::Safe(text) } else { value })
}

pub fn lower(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    change_case(value, args, str::to_lowercase)
}

pub fn upper(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    change_case(value, args, str::to_uppercase)
}

pub fn capitalize(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    change_case(value, args, capitalized)
}

pub fn title(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let ends_word = |found: char| found.is_whitespace() || "-({[<".contains(found);
    on_text(value, args, |_, text| {
        let word = |word: &str| args.budget.spend(ITEM + 13 * word.len()).map(|()| capitalized(word));
        text.split_inclusive(ends_word).map(word).collect::<Evaluated<String>>().map(Data::from)
    })
}

fn capitalized(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    first.to_uppercase() + &rest.to_lowercase()
}

fn change_case(value: Data, args: &Args<'_>, change: fn(&str) -> String) -> Evaluated<Data> {
    on_text(value, args, |_, text| {
        // Outside ASCII each character is looked up in a table, and may grow.
        args.budget.spend(text.len() + 12 * text.bytes().filter(|byte| !byte.is_ascii()).count())?;
        Ok(change(text).into())
    })
}

pub fn trim(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, text| {
        let listed = args.text(0)?;
        let listed = (!args.values[0].is_absent()).then(|| utf8(&listed));
        let price = listed.map_or(2, |listed| 8 + listed.len());
        let trimmed = text.trim_matches(|found: char| {
            args.budget.spend(price).is_ok() && listed.map_or(found.is_whitespace(), |listed| listed.contains(found))
        });
        // Fails if it was the budget that stopped the trimming.
        args.budget.spend(price)?;
        Ok(Data::Text(bytes.slice_ref(trimmed.as_bytes())))
    })
}

/// A count where absent or negative means no limit.
fn limit(count: &Data) -> Evaluated<usize> {
    Ok(count.optional_integer()?.and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX))
}

pub fn split(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, text| {
        args.budget.spend(text.len())?;
        let (separator, most) = (args.text(0)?, limit(&args.values[1])?);
        let piece = |piece: &str| args.budget.spend(ITEM).map(|()| Data::Text(bytes.slice_ref(piece.as_bytes())));
        if args.values[0].is_absent() {
            let (mut rest, mut words) = (text.trim_start(), Vec::new());
            while !rest.is_empty() {
                let cut = if words.len() < most { rest.split_once(char::is_whitespace) } else { None };
                let (word, after) = cut.unwrap_or((rest, ""));
                words.push(piece(word)?);
                rest = after.trim_start();
            }
            return Ok(words.into());
        }
        if separator.is_empty() {
            return fail("the separator is empty");
        }
        text.splitn(most.saturating_add(1), utf8(&separator)).map(piece).collect::<Evaluated<Vec<_>>>().map(Data::from)
    })
}

pub fn replace(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, text| {
        let (old, new, most) = (args.text(0)?, args.text(1)?, limit(&args.values[2])?);
        args.budget.search(text.len())?;
        let (mut out, mut copied) = (Vec::new(), 0);
        for (at, _) in text.match_indices(utf8(&old)).take(most) {
            args.budget.spend(ITEM / 8)?;
            append(&mut out, &bytes[copied..at], args.budget)?;
            append(&mut out, &new, args.budget)?;
            copied = at + old.len();
        }
        append(&mut out, &bytes[copied..], args.budget)?;
        Ok(Data::Text(out.into()))
    })
}

pub fn capture(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    if value.is_absent() {
        return Ok(Data::Undefined);
    }
    if args.values[0].text_bytes().is_none() {
        return fail(format!("the pattern is {}, not text", args.values[0].kind()));
    }
    let pattern = args.patterns.get(utf8(&args.text(0)?), args.budget)?;
    on_text(value, args, |bytes, text| {
        let found = pattern.capture(text, args.budget)?;
        Ok(found.map_or(Data::Undefined, |found| Data::Text(bytes.slice_ref(found.as_bytes()))))
    })
}

pub fn truncate(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, text| {
        let or = |index: usize, default| {
            if args.values[index].is_absent() { Ok(default) } else { limit(&args.values[index]) }
        };
        let (length, cuts_words, leeway) = (or(0, 255)?, args.values[1].is_true(), or(3, 5)?);
        let end = if args.values[2].is_absent() { Bytes::from_static(b"...") } else { args.text(2)? };
        args.budget.spend(text.len().min(length.saturating_add(leeway).saturating_mul(4)))?;
        if text.chars().nth(length.saturating_add(leeway)).is_none() {
            return Ok(Data::Text(bytes.clone()));
        }
        let Some(room) = length.checked_sub(utf8(&end).chars().count()) else {
            return fail("the length is less than that of the ending");
        };
        let kept: String = text.chars().take(room).collect();
        let kept = kept.rsplit_once(' ').filter(|_| !cuts_words).map_or(&*kept, |(words, _)| words);
        Ok([kept, utf8(&end)].concat().into())
    })
}

pub fn escape(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, _| {
        let mut out = Vec::new();
        for piece in bytes.split_inclusive(|byte| b"&<>'\"".contains(byte)) {
            let (plain, entity): (_, &[u8]) = match piece {
                [plain @ .., b'&'] => (plain, b"&amp;"),
                [plain @ .., b'<'] => (plain, b"&lt;"),
                [plain @ .., b'>'] => (plain, b"&gt;"),
                [plain @ .., b'\''] => (plain, b"&#39;"),
                [plain @ .., b'"'] => (plain, b"&#34;"),
                plain => (plain, b""),
            };
            args.budget.spend(ITEM / 8)?;
            append(&mut out, plain, args.budget)?;
            append(&mut out, entity, args.budget)?;
        }
        Ok(Data::Text(out.into()))
    })
}

pub fn b64encode(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, _| {
        args.budget.spend(bytes.len().div_ceil(3) * 4).map(|()| STANDARD.encode(bytes).into())
    })
}

pub fn urlencode(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    on_text(value, args, |bytes, _| {
        let mut out = String::new();
        push_encoded(&mut out, bytes, RESERVED_BUT_SLASH, args.budget)?;
        Ok(out.into())
    })
}

pub fn push_encoded(out: &mut String, text: &[u8], encoded: &'static AsciiSet, budget: &Budget) -> Evaluated<()> {
    budget.spend(text.len() * 6)?;
    out.extend(percent_encode(text, encoded));
    Ok(())
}

pub fn starts_with(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    has_affix(&value, args, <[u8]>::starts_with)
}

pub fn ends_with(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    has_affix(&value, args, <[u8]>::ends_with)
}

/// The argument is one affix, or a list of which any will do.
fn has_affix(value: &Data, args: &Args<'_>, has: fn(&[u8], &[u8]) -> bool) -> Evaluated<Data> {
    let Some(text) = value.text_bytes() else { return Ok(Data::Bool(false)) };
    let given = &args.values[0];
    let affixes = if given.is_list() { given.to_vec(args.budget)? } else { vec![given.clone()] };
    for affix in affixes.iter().filter(|affix| !affix.is_absent()) {
        let affix = affix.printed(args.budget)?;
        args.budget.search(affix.len())?;
        if has(text, &affix) {
            return Ok(Data::Bool(true));
        }
    }
    Ok(Data::Bool(false))
}
