//! Walks a compiled expression.

use std::cell::Cell;
use std::sync::Arc;

use indexmap::IndexMap;

use super::args::Args;
use super::budget::{Budget, ITEM};
use super::data::{Data, utf8};
use super::error::{EvalStop, Evaluated, fail};
use super::operators::{Comparison, calculate, concatenate};
use super::pattern::PaidPatterns;
use super::scope::{Name, Names, Scope};
use super::tree::{BuiltinCall, ItemFilter, Node};
use super::value::Value;
use crate::formats::json::{Json, MAX_DEPTH};

/// Longer messages of `give_up` are cut to this many bytes.
const LONGEST_MESSAGE: usize = 4096;

/// One evaluation of an expression, or of all those in a template.
pub struct Evaluator<'a> {
    scope: &'a Scope,
    pub budget: Budget,
    patterns: PaidPatterns,
    /// The names that have been looked up so far.
    pub used: Cell<Names>,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a Scope) -> Evaluator<'a> {
        Evaluator { scope, budget: Budget::new(), patterns: PaidPatterns::default(), used: Cell::default() }
    }

    /// Evaluates, and does now whatever printing the result could fail at.
    pub fn value(&self, node: &Node) -> Evaluated<Value> {
        Ok(Value(match self.eval(node)? {
            built @ (Data::List(_) | Data::Map(_) | Data::Headers(_) | Data::Reply(_)) => {
                match Json::parse(built.json_text(&self.budget)?) {
                    Some(json) => Data::Json(json),
                    None => return fail(format!("the result is nested more than {MAX_DEPTH} deep")),
                }
            }
            Data::Number(number, None) if number.as_f64().is_infinite() => return fail("a number is too large"),
            other => other,
        }))
    }

    // Each arm is a call, which keeps the frames of this recursion small.
    pub fn eval(&self, node: &Node) -> Evaluated<Data> {
        self.budget.spend(ITEM / 4)?;
        let budget = &self.budget;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Name(name) => self.name(*name),
            Node::List(items) => self.all(items).map(Data::from),
            Node::Map(members) => self.map(members),
            Node::Attribute(value, key) => self.eval(value).and_then(|value| value.member(key, budget)),
            Node::Index(pair) => self.both(pair, |value, key| value.get(key, budget)),
            Node::Slice(parts) => self.slice(parts),
            Node::Not(value) => self.eval(value).map(|value| Data::Bool(!value.is_true())),
            Node::Negate(value) => self.eval(value).and_then(negate),
            Node::And(pair) => self.short_circuit(false, pair),
            Node::Or(pair) => self.short_circuit(true, pair),
            Node::If(parts) => {
                self.eval(&parts[0]).and_then(|test| self.eval(&parts[if test.is_true() { 1 } else { 2 }]))
            }
            Node::Arithmetic(operation, pair) => self.both(pair, |a, b| calculate(*operation, a, b, budget)),
            Node::Concatenate(pair) => self.both(pair, |a, b| concatenate(a, b, budget)),
            Node::Compare(first, rest) => self.compare(first, rest),
            Node::Apply(value, call) => self.apply(value, call),
            Node::Each(list, call) => self.each(list, call),
            Node::Select(selection) => self.select(selection),
            Node::Range(bounds) => self.all(bounds).and_then(|bounds| range(&bounds, budget)),
            Node::GiveUp(message) => self.give_up(message),
        }
    }

    fn name(&self, name: Name) -> Evaluated<Data> {
        self.used.update(|used| used.with(name));
        self.scope.look_up(name, &self.budget)
    }

    fn all(&self, nodes: &[Node]) -> Evaluated<Vec<Data>> {
        self.budget.spend(nodes.len() * ITEM)?;
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            values.push(self.eval(node)?);
        }
        Ok(values)
    }

    fn both(&self, [a, b]: &[Node; 2], combine: impl Fn(&Data, &Data) -> Evaluated<Data>) -> Evaluated<Data> {
        combine(&self.eval(a)?, &self.eval(b)?)
    }

    /// Gives `a` if its truth is `decisive`, and evaluates `b` only otherwise.
    fn short_circuit(&self, decisive: bool, [a, b]: &[Node; 2]) -> Evaluated<Data> {
        let a = self.eval(a)?;
        if a.is_true() == decisive { Ok(a) } else { self.eval(b) }
    }

    fn map(&self, nodes: &[[Node; 2]]) -> Evaluated<Data> {
        let mut members = IndexMap::new();
        for [key, value] in nodes {
            let key = self.eval(key)?.printed(&self.budget)?;
            self.budget.spend(ITEM + key.len())?;
            members.insert(key, self.eval(value)?);
        }
        Ok(Data::Map(Arc::new(members.into_iter().collect())))
    }

    fn slice(&self, [value, start, stop, step]: &[Node; 4]) -> Evaluated<Data> {
        let bound = |node| self.eval(node)?.optional_integer();
        self.eval(value)?.slice(bound(start)?, bound(stop)?, bound(step)?.unwrap_or(1), &self.budget)
    }

    fn compare(&self, first: &Node, rest: &[(Comparison, Node)]) -> Evaluated<Data> {
        let mut left = self.eval(first)?;
        for (comparison, node) in rest {
            let right = self.eval(node)?;
            if !comparison.holds(&left, &right, &self.budget)? {
                return Ok(Data::Bool(false));
            }
            left = right;
        }
        Ok(Data::Bool(true))
    }

    fn run(&self, call: &BuiltinCall, value: Data, arguments: &[Data]) -> Evaluated<Data> {
        let args = Args { values: arguments, budget: &self.budget, patterns: &self.patterns };
        (call.builtin.run)(value, &args).map_err(|stop| match stop {
            EvalStop::Failed(cause) => EvalStop::Failed(format!("in `{}`, {cause}", call.builtin.names[0]).into()),
            gave_up => gave_up,
        })
    }

    fn apply(&self, value: &Node, call: &BuiltinCall) -> Evaluated<Data> {
        self.run(call, self.eval(value)?, &self.all(&call.arguments)?)
    }

    fn each(&self, list: &Node, call: &BuiltinCall) -> Evaluated<Data> {
        let (list, arguments) = (self.eval(list)?, self.all(&call.arguments)?);
        let results = list.items(&self.budget)?.map(|item| self.run(call, item?, &arguments));
        results.collect::<Evaluated<Vec<_>>>().map(Data::from)
    }

    fn select(&self, selection: &ItemFilter) -> Evaluated<Data> {
        let (list, path) = (self.eval(&selection.list)?, self.eval(&selection.attribute)?);
        let arguments = self.all(&selection.test.arguments)?;
        let mut kept = Vec::new();
        for item in list.items(&self.budget)? {
            let item = item?;
            let tested = item.clone().follow(&path, &self.budget)?;
            if self.run(&selection.test, tested, &arguments)?.is_true() == selection.keep {
                kept.push(item);
            }
        }
        Ok(kept.into())
    }

    fn give_up(&self, message: &Node) -> Evaluated<Data> {
        let message = self.eval(message)?.printed(&self.budget)?;
        let message = utf8(&message);
        Err(EvalStop::GaveUp(message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned()))
    }
}

fn negate(value: Data) -> Evaluated<Data> {
    match value.as_number() {
        Some(number) => Ok(number.negated().into()),
        None => fail(format!("cannot negate {}", value.kind())),
    }
}

fn range(bounds: &[Data], budget: &Budget) -> Evaluated<Data> {
    let integer = |bound: &Data| match bound.optional_integer()? {
        Some(bound) => Ok(i128::from(bound)),
        None => fail(format!("`range` needs integers, not {}", bound.kind())),
    };
    let (start, stop, step) = match bounds.iter().map(integer).collect::<Evaluated<Vec<_>>>()?[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] if step != 0 => (start, stop, step),
        _ => return fail("the step of `range` cannot be 0"),
    };
    let count = ((stop - start + step - step.signum()) / step).max(0);
    budget.spend(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(ITEM))?;
    Ok((0..count).map(|index| Data::int(start + index * step)).collect::<Vec<_>>().into())
}
