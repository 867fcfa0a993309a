//! Comparison, membership and arithmetic across kinds of value.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::budget::{Budget, ITEM};
use super::data::{Data, utf8};
use super::error::{Evaluated, fail};
use super::number::Arithmetic;

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Comparison {
    pub fn holds(self, a: &Data, b: &Data, budget: &Budget) -> Evaluated<bool> {
        Ok(match self {
            Comparison::Equal => equal(a, b, budget)?,
            Comparison::NotEqual => !equal(a, b, budget)?,
            Comparison::Less => order(a, b, budget)?.is_some_and(Ordering::is_lt),
            Comparison::LessOrEqual => order(a, b, budget)?.is_some_and(Ordering::is_le),
            Comparison::Greater => order(a, b, budget)?.is_some_and(Ordering::is_gt),
            Comparison::GreaterOrEqual => order(a, b, budget)?.is_some_and(Ordering::is_ge),
            Comparison::In => contains(b, a, budget)?,
            Comparison::NotIn => !contains(b, a, budget)?,
        })
    }
}

fn equal(a: &Data, b: &Data, budget: &Budget) -> Evaluated<bool> {
    if let (Some(a), Some(b)) = (a.as_number(), b.as_number()) {
        return Ok(a.compare(b).is_eq());
    }
    if let (Some(a), Some(b)) = (a.text_bytes(), b.text_bytes()) {
        return budget.search(a.len().min(b.len())).map(|()| a == b);
    }
    if a.is_list() && b.is_list() {
        return Ok(first_difference(a, b, budget)?.is_none());
    }
    if a.is_map() && b.is_map() {
        return equal_maps(a, b, budget);
    }
    Ok(matches!((a, b), (Data::Undefined, Data::Undefined) | (Data::Null, Data::Null)))
}

fn equal_maps(a: &Data, b: &Data, budget: &Budget) -> Evaluated<bool> {
    if !a.is_true() || !b.is_true() {
        return Ok(a.is_true() == b.is_true());
    }
    let (a, b) = (a.members(budget)?, b.members(budget)?);
    if a.len() != b.len() {
        return Ok(false);
    }
    budget.spend(a.iter().chain(&b).map(|(key, _)| ITEM + key.len()).sum())?;
    let b: HashMap<&[u8], &Data> = b.iter().map(|(key, value)| (&key[..], value)).collect();
    for (key, value) in &a {
        match b.get(&key[..]) {
            Some(other) if equal(value, other, budget)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// The first pair of items that differ. The shorter list ends in `None`.
fn first_difference(a: &Data, b: &Data, budget: &Budget) -> Evaluated<Option<[Option<Data>; 2]>> {
    let (mut a, mut b) = (a.items(budget)?, b.items(budget)?);
    loop {
        match [a.next().transpose()?, b.next().transpose()?] {
            [None, None] => return Ok(None),
            [Some(a), Some(b)] if equal(&a, &b, budget)? => {}
            pair => return Ok(Some(pair)),
        }
    }
}

/// Numeric text beside a number is a number. Any other mix of kinds has no order.
pub fn order(a: &Data, b: &Data, budget: &Budget) -> Evaluated<Option<Ordering>> {
    if let (Some(a), Some(b)) = (a.text_bytes(), b.text_bytes()) {
        return budget.search(a.len().min(b.len())).map(|()| Some(a.cmp(b)));
    }
    Ok(match (a, b) {
        (Data::Bool(a), Data::Bool(b)) => Some(a.cmp(b)),
        (Data::Bool(_), _) | (_, Data::Bool(_)) => None,
        _ if a.is_list() && b.is_list() => match first_difference(a, b, budget)? {
            None => Some(Ordering::Equal),
            Some([Some(a), Some(b)]) => order(&a, &b, budget)?,
            Some([a, b]) => Some(a.is_some().cmp(&b.is_some())),
        },
        _ => a.read_number(budget)?.zip(b.read_number(budget)?).map(|(a, b)| a.compare(b)),
    })
}

fn contains(whole: &Data, part: &Data, budget: &Budget) -> Evaluated<bool> {
    if let Some(text) = whole.text_bytes() {
        if part.is_absent() {
            return Ok(false);
        }
        let part = part.printed(budget)?;
        budget.search(text.len() + part.len() * 4)?;
        return Ok(utf8(text).contains(utf8(&part)));
    }
    if whole.is_map() {
        return Ok(!whole.get(part, budget)?.is_undefined());
    }
    if whole.is_list() {
        for item in whole.items(budget)? {
            if equal(&item?, part, budget)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

pub fn concatenate(a: &Data, b: &Data, budget: &Budget) -> Evaluated<Data> {
    let (a, b) = (a.printed(budget)?, b.printed(budget)?);
    budget.spend(a.len() + b.len())?;
    Ok(Data::Text([a, b].concat().into()))
}

pub fn calculate(operation: Arithmetic, a: &Data, b: &Data, budget: &Budget) -> Evaluated<Data> {
    let is_text = |value: &Data| value.text_bytes().is_some();
    match (operation, a.as_number(), b.as_number()) {
        (_, Some(a), Some(b)) => Ok(a.apply(operation, b)?.into()),
        (Arithmetic::Add, ..) if is_text(a) && is_text(b) => concatenate(a, b, budget),
        (Arithmetic::Add, ..) if a.is_list() && b.is_list() => {
            Ok(a.items(budget)?.chain(b.items(budget)?).collect::<Evaluated<Vec<_>>>()?.into())
        }
        (Arithmetic::Multiply, None, Some(_)) if is_text(a) || a.is_list() => repeat(a, b, budget),
        (Arithmetic::Multiply, Some(_), None) if is_text(b) || b.is_list() => repeat(b, a, budget),
        _ => {
            let mend = if a.is_absent() || b.is_absent() {
                "; give it a value with `| default(…, true)`"
            } else if is_text(a) || is_text(b) {
                "; read text as a number with `| float`, or join with `~`"
            } else {
                ""
            };
            fail(format!("cannot do arithmetic on {} and {}{mend}", a.kind(), b.kind()))
        }
    }
}

fn repeat(value: &Data, times: &Data, budget: &Budget) -> Evaluated<Data> {
    let times = usize::try_from(times.optional_integer()?.unwrap_or(0)).unwrap_or(0);
    if let Some(text) = value.text_bytes() {
        budget.spend(text.len().saturating_mul(times))?;
        return Ok(Data::Text(text.repeat(times).into()));
    }
    let items = value.to_vec(budget)?;
    let count = items.len().saturating_mul(times);
    budget.spend(count.saturating_mul(ITEM))?;
    Ok(items.iter().cycle().take(count).cloned().collect::<Vec<_>>().into())
}
