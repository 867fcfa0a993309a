//! Reading into values: keys, indexes, slices and iteration.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;

use super::budget::{Budget, ITEM};
use super::data::{Data, utf8};
use super::error::{Evaluated, fail};
use super::number::Number;
use crate::formats::json::{Json, share};
use crate::formats::reply::Reply;

/// The members that every reply in an expression has.
pub const REPLY_FIELDS: [&str; 7] = ["code", "headers", "body", "text", "xml", "method", "url"];

pub type Items<'a> = Box<dyn Iterator<Item = Evaluated<Data>> + 'a>;

impl Data {
    /// `self[key]`: undefined for whatever is not there.
    pub fn get(&self, key: &Data, budget: &Budget) -> Evaluated<Data> {
        match key {
            Data::Text(key) | Data::Safe(key) => {
                budget.search(key.len())?;
                self.member(utf8(key), budget)
            }
            // Keys are text, as in JSON, so `{404: 5}[code]` finds "404".
            Data::Number(..) | Data::Bool(_) if self.is_map() => self.get(&Data::Text(key.printed(budget)?), budget),
            Data::Number(Number::Int(index), _) => self.at(*index, budget),
            _ => Ok(Data::Undefined),
        }
    }

    /// Follows a dotted path such as `file.urls.0`. An undefined path is the value itself.
    pub fn follow(self, path: &Data, budget: &Budget) -> Evaluated<Data> {
        let Some(dotted) = path.text_bytes() else {
            return if path.is_absent() { Ok(self) } else { self.get(path, budget) };
        };
        budget.spend(dotted.len())?;
        utf8(dotted).split('.').try_fold(self, |value, step| {
            budget.spend(ITEM / 4)?;
            match step.parse() {
                Ok(index) if value.is_list() => value.at(index, budget),
                _ => value.member(step, budget),
            }
        })
    }

    pub fn member(&self, key: &str, budget: &Budget) -> Evaluated<Data> {
        match self {
            Data::Json(json) => pay_for_lookup(json.get_metered(key), budget),
            Data::Map(members) => {
                budget.spend(members.len() * (4 + key.len()))?;
                let member = members.iter().find(|(name, _)| name == key.as_bytes());
                Ok(member.map_or(Data::Undefined, |(_, value)| value.clone()))
            }
            Data::Headers(reply) => header(reply, key, budget),
            Data::Reply(view) => match (key, &view.reply) {
                ("url", _) => Ok(Data::Text(view.url.clone())),
                ("item", _) => read_json(view.item.clone(), budget),
                ("name", _) => Ok(view.name.clone().map_or(Data::Undefined, Data::Text)),
                // Taken as empty, it would make a sum over `parts` come out wrong.
                ("body" | "text" | "xml", Some(reply)) if view.name.is_some() && reply.is_body_left_out => {
                    fail("a part is too large to read")
                }
                (_, Some(reply)) => reply_field(reply, key, budget),
                (_, None) => Ok(Data::Undefined),
            },
            _ => Ok(Data::Undefined),
        }
    }

    /// An item or a character. A negative index counts from the end.
    pub fn at(&self, index: i128, budget: &Budget) -> Evaluated<Data> {
        if !self.is_list() && self.text_bytes().is_none() {
            return Ok(Data::Undefined);
        }
        let index = if index < 0 { index + self.length(budget)? as i128 } else { index };
        let Ok(index) = usize::try_from(index) else { return Ok(Data::Undefined) };
        match self {
            Data::Json(json) => pay_for_lookup(json.item_metered(index), budget),
            Data::List(items) => Ok(items.get(index).cloned().unwrap_or(Data::Undefined)),
            _ => {
                let text = self.printed(budget)?;
                budget.search(text.len())?;
                Ok(utf8(&text).chars().nth(index).map_or(Data::Undefined, |found| found.to_string().into()))
            }
        }
    }

    pub fn length(&self, budget: &Budget) -> Evaluated<usize> {
        match self {
            Data::Undefined | Data::Null => Ok(0),
            Data::Text(text) | Data::Safe(text) => budget.search(text.len()).map(|()| utf8(text).chars().count()),
            Data::List(items) => Ok(items.len()),
            Data::Json(json) => {
                let (count, effort) = json.count_metered();
                budget.spend(effort).map(|()| count)
            }
            _ if self.is_map() => Ok(self.members(budget)?.len()),
            _ => fail(format!("{} has no length", self.kind())),
        }
    }

    /// The items of a list, the keys of a map or the characters of text; none if absent. Each is paid for as it comes.
    pub fn items<'a>(&'a self, budget: &'a Budget) -> Evaluated<Items<'a>> {
        let items: Items<'a> = match self {
            Data::Undefined | Data::Null => Box::new(std::iter::empty()),
            Data::List(items) => Box::new(items.iter().cloned().map(Ok)),
            Data::Json(json) if self.is_list() => {
                // Each item pays for the bytes from the end of the one before it, whitespace included.
                let mut read = json.bytes().as_ptr().addr();
                Box::new(json.items().map(move |item| {
                    let end = item.bytes().as_ptr_range().end.addr();
                    budget.spend(end - std::mem::replace(&mut read, end))?;
                    Data::from_json(item, budget)
                }))
            }
            Data::Text(text) | Data::Safe(text) => {
                budget.search(text.len())?;
                let characters = utf8(text).char_indices();
                Box::new(characters.map(|(at, found)| Ok(Data::Text(text.slice(at..at + found.len_utf8())))))
            }
            _ if self.is_map() => Box::new(self.members(budget)?.into_iter().map(|(key, _)| Ok(Data::Text(key)))),
            _ => return fail(format!("a list is needed, not {}", self.kind())),
        };
        // The whitespace after the last item is read too.
        if let Data::Json(json) = self {
            budget.spend(json.bytes().len() - json.bytes()[..json.bytes().len() - 1].trim_ascii_end().len())?;
        }
        Ok(Box::new(items.map(|item| budget.spend(ITEM).and(item))))
    }

    pub fn to_vec(&self, budget: &Budget) -> Evaluated<Vec<Data>> {
        self.items(budget)?.collect()
    }

    /// The members of a map; none if absent.
    pub fn members(&self, budget: &Budget) -> Evaluated<Vec<(Bytes, Data)>> {
        let look_up = |key: &str| {
            budget.spend(ITEM + key.len())?;
            Ok((Bytes::copy_from_slice(key.as_bytes()), self.member(key, budget)?))
        };
        match self {
            Data::Undefined | Data::Null => Ok(Vec::new()),
            Data::Map(members) => budget.spend(members.len() * ITEM).map(|()| members.to_vec()),
            Data::Headers(reply) => reply.headers.keys().map(|name| look_up(name.as_str())).collect(),
            Data::Reply(view) => {
                let extras = [view.item.as_ref().map(|_| "item"), view.name.as_ref().map(|_| "name")];
                REPLY_FIELDS.into_iter().chain(extras.into_iter().flatten()).map(look_up).collect()
            }
            Data::Json(json) if self.is_map() => {
                budget.spend(json.bytes().len())?;
                let mut members = IndexMap::new();
                for (key, value) in json.members() {
                    budget.spend(3 * ITEM + key.len())?;
                    members.insert(share(json.bytes(), key), Data::from_json(value, budget)?);
                }
                Ok(members.into_iter().collect())
            }
            _ => fail(format!("a map is needed, not {}", self.kind())),
        }
    }

    /// `self[start:stop:step]`, as in Python.
    pub fn slice(&self, start: Option<i64>, stop: Option<i64>, step: i64, budget: &Budget) -> Evaluated<Data> {
        if self.is_absent() {
            return Ok(Data::Undefined);
        }
        if !self.is_list() && self.text_bytes().is_none() {
            return fail(format!("{} cannot be sliced", self.kind()));
        }
        if step == 0 {
            return fail("the step of a slice cannot be 0");
        }
        let length = self.length(budget)? as i64;
        // Going backwards, `start` is the last index taken and `stop` is the one before the first.
        let (low, high, shift) = if step > 0 { (start, stop, 0) } else { (stop, start, 1) };
        let offset =
            |index: i64| (if index < 0 { index + length } else { index }).saturating_add(shift).clamp(0, length);
        let (low, high) = (low.map_or(0, offset) as usize, high.map_or(length, offset) as usize);
        let (count, stride) = (high.saturating_sub(low), usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX));

        if let Some(bytes) = self.text_bytes() {
            let mut characters = utf8(bytes).chars();
            let mut skip = |count: usize| {
                count.checked_sub(1).and_then(|last| characters.nth(last));
                bytes.len() - characters.as_str().len()
            };
            let part = bytes.slice(skip(low)..skip(count));
            if step == 1 {
                return Ok(Data::Text(part));
            }
            budget.spend(part.len() * 4)?;
            let characters = utf8(&part).chars();
            let text: String = if step > 0 {
                characters.step_by(stride).collect()
            } else {
                characters.rev().step_by(stride).collect()
            };
            return Ok(text.into());
        }
        let mut items = self.items(budget)?.take(high).collect::<Evaluated<Vec<_>>>()?;
        items.drain(..low.min(items.len()));
        if step < 0 {
            items.reverse();
        }
        Ok(items.into_iter().step_by(stride).collect::<Vec<_>>().into())
    }
}

fn pay_for_lookup((json, effort): (Option<Json>, usize), budget: &Budget) -> Evaluated<Data> {
    budget.spend(effort)?;
    read_json(json, budget)
}

pub fn read_json(json: Option<Json>, budget: &Budget) -> Evaluated<Data> {
    json.map_or(Ok(Data::Undefined), |json| Data::from_json(json, budget))
}

pub fn reply_field(reply: &Arc<Reply>, field: &str, budget: &Budget) -> Evaluated<Data> {
    match field {
        "code" => Ok(Data::int(reply.code)),
        "headers" => Ok(Data::Headers(reply.clone())),
        "body" => read_json(reply.json().cloned(), budget),
        "xml" => read_json(reply.xml().cloned(), budget),
        "method" => Ok(reply.method.as_str().into()),
        "text" => {
            budget.decode(&reply.body)?;
            let text = reply.text();
            if let Cow::Owned(copy) = &text {
                budget.spend(copy.len())?;
            }
            Ok(Data::Text(share(&reply.body, text)))
        }
        _ => Ok(Data::Undefined),
    }
}

/// A header that was sent more than once reads as one, joined with commas.
fn header(reply: &Reply, name: &str, budget: &Budget) -> Evaluated<Data> {
    let mut values = Vec::new();
    for value in reply.headers.get_all(name) {
        budget.spend(ITEM + value.len() * 3)?;
        values.push(String::from_utf8_lossy(value.as_bytes().trim_ascii()));
    }
    Ok(if values.is_empty() { Data::Undefined } else { values.join(", ").into() })
}
