//! Filters on lists and maps. Undefined and null count as empty.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::args::{Args, or_else};
use super::budget::ITEM;
use super::data::{Data, append};
use super::error::{Evaluated, fail};
use super::number::Arithmetic;
use super::operators::{calculate, order};
use super::text_filters::lower;
use crate::formats::json::Json;

pub fn list(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    if value.is_list() { Ok(value) } else { value.to_vec(args.budget).map(Data::from) }
}

/// XML gives a repeated element as a list, but a single one as itself.
pub fn many(value: Data, _: &Args<'_>) -> Evaluated<Data> {
    Ok(match value {
        Data::Undefined | Data::Null => Vec::new().into(),
        list if list.is_list() => list,
        single => vec![single].into(),
    })
}

pub fn first(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    value.items(args.budget)?.next().unwrap_or(Ok(Data::Undefined))
}

pub fn last(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    if value.text_bytes().is_some() { value } else { list(value, args)? }.at(-1, args.budget)
}

pub fn items(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    project(&value, args, |key, value| vec![key, value].into())
}

/// A list with one item for each member of a map.
pub fn project(map: &Data, args: &Args<'_>, item: fn(Data, Data) -> Data) -> Evaluated<Data> {
    let members = map.members(args.budget)?;
    args.budget.spend(members.len() * 2 * ITEM)?;
    Ok(members.into_iter().map(|(key, value)| item(Data::Text(key), value)).collect::<Vec<_>>().into())
}

/// Every text at any depth; with a key, only that of the members which have that name.
pub fn strings(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let json = match value {
        Data::Json(json) => Some(json),
        built => Json::parse(built.json_text(args.budget)?),
    };
    let Some(json) = json else { return fail("the value is nested too deep") };
    args.budget.spend(json.bytes().len())?;
    let (key, mut found) = (args.values[0].as_text(), Vec::new());
    for (name, text) in json.strings() {
        args.budget.spend(ITEM)?;
        if key.is_none() || name.as_deref() == key {
            found.push(Data::from_json(text, args.budget)?);
        }
    }
    Ok(found.into())
}

pub fn join(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let (separator, mut out) = (args.text(0)?, Vec::new());
    for (index, item) in value.items(args.budget)?.enumerate() {
        if index > 0 {
            append(&mut out, &separator, args.budget)?;
        }
        append(&mut out, &item?.follow(&args.values[1], args.budget)?.printed(args.budget)?, args.budget)?;
    }
    Ok(Data::Text(out.into()))
}

pub fn sum(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let mut terms = value.items(args.budget)?.map(|item| item?.follow(&args.values[0], args.budget));
    let start = or_else(args.values[1].clone(), &Data::int(0));
    if !start.is_list() {
        return terms.try_fold(start, |total, term| calculate(Arithmetic::Add, &total, &term?, args.budget));
    }
    // `sum(start=[])` is Jinja's way to flatten. Adding one list at a time would copy the total for each.
    let mut flat = start.to_vec(args.budget)?;
    for term in terms {
        let term = term?;
        if !term.is_list() && !term.is_absent() {
            return fail(format!("cannot add {} to a list", term.kind()));
        }
        flat.append(&mut term.to_vec(args.budget)?);
    }
    Ok(flat.into())
}

/// What an item is compared by. The last two parameters of its filter are `case_sensitive` and `attribute`.
fn key(item: &Data, args: &Args<'_>) -> Evaluated<Data> {
    let last = args.values.len() - 1;
    let key = item.clone().follow(&args.values[last], args.budget)?;
    if key.text_bytes().is_some() && !args.values[last - 1].is_true() { lower(key, args) } else { Ok(key) }
}

pub fn min(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    extreme(&value, args, Ordering::Less)
}

pub fn max(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    extreme(&value, args, Ordering::Greater)
}

fn extreme(value: &Data, args: &Args<'_>, wanted: Ordering) -> Evaluated<Data> {
    let (mut best, mut best_key) = (Data::Undefined, Data::Undefined);
    for item in value.items(args.budget)? {
        let item = item?;
        let key = key(&item, args)?;
        if key.is_absent() {
            continue;
        }
        if best_key.is_absent()
            || order(&key, &best_key, args.budget)?.map_or_else(|| unordered(&key, &best_key), Ok)? == wanted
        {
            (best, best_key) = (item, key);
        }
    }
    Ok(best)
}

fn unordered<T>(a: &Data, b: &Data) -> Evaluated<T> {
    fail(format!("cannot order {} and {}", a.kind(), b.kind()))
}

pub fn unique(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let (mut seen, mut kept) = (HashSet::new(), Vec::new());
    for item in value.items(args.budget)? {
        let item = item?;
        args.budget.spend(2 * ITEM)?;
        if seen.insert(key(&item, args)?.json_text(args.budget)?) {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

/// Keys must be all numbers or all text: a mix has no consistent order.
pub fn sort(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let keyed = value.items(args.budget)?.map(|item| item.and_then(|item| Ok((key(&item, args)?, item))));
    let mut keyed = keyed.collect::<Evaluated<Vec<_>>>()?;
    let rounds = keyed.len().max(2).ilog2() as usize;
    for (key, _) in &keyed {
        let first = &keyed[0].0;
        if key.kind() != first.kind() || key.as_number().is_none() && key.text_bytes().is_none() {
            return unordered(first, key);
        }
        args.budget.spend(2 * ITEM + rounds * (ITEM / 4 + key.text_bytes().map_or(0, |text| text.len() / 2)))?;
    }
    let descending = args.values[0].is_true();
    keyed.sort_by(|(a, _), (b, _)| {
        let (a, b) = if descending { (b, a) } else { (a, b) };
        a.as_number().zip(b.as_number()).map_or_else(|| a.text_bytes().cmp(&b.text_bytes()), |(a, b)| a.compare(b))
    });
    Ok(keyed.into_iter().map(|(_, item)| item).collect::<Vec<_>>().into())
}

pub fn batch(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let Some(size @ 1..) = args.values[0].optional_integer()?.and_then(|size| usize::try_from(size).ok()) else {
        return fail("the size must be at least 1");
    };
    let items = value.to_vec(args.budget)?;
    args.budget.spend((items.len() + items.len() / size) * ITEM)?;
    Ok(items.chunks(size).map(|chunk| chunk.to_vec().into()).collect::<Vec<_>>().into())
}
