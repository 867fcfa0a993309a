//! A compiled expression.

use std::collections::BTreeMap;

use super::builtins::Builtin;
use super::data::Data;
use super::number::Arithmetic;
use super::operators::Comparison;
use super::scope::{Name, Names};

#[derive(Clone, Debug)]
pub enum Node {
    Constant(Data),
    Name(Name),
    List(Vec<Node>),
    Map(Vec<[Node; 2]>),
    Attribute(Box<Node>, Box<str>),
    Index(Box<[Node; 2]>),
    /// The value, start, stop and step.
    Slice(Box<[Node; 4]>),
    Not(Box<Node>),
    Negate(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    /// The condition, then the value if it holds, then the value if not.
    If(Box<[Node; 3]>),
    Arithmetic(Arithmetic, Box<[Node; 2]>),
    Concatenate(Box<[Node; 2]>),
    Compare(Box<Node>, Vec<(Comparison, Node)>),
    Apply(Box<Node>, BuiltinCall),
    /// Applies a filter to each item.
    Each(Box<Node>, BuiltinCall),
    Select(Box<ItemFilter>),
    Range(Vec<Node>),
    GiveUp(Box<Node>),
}

impl Node {
    /// The name and first member, if this only looks up members and items under one name.
    pub fn plain_path(&self) -> Option<(Name, Option<String>)> {
        match self {
            Node::Name(name) => Some((*name, None)),
            Node::Attribute(value, member) => match **value {
                Node::Name(name) => Some((name, Some(member.to_string()))),
                _ => value.plain_path(),
            },
            Node::Index(pair) => pair[0].plain_path(),
            _ => None,
        }
    }

    /// The name under which this stands for one reply, as `submit`, `steps.upload` and `parts[0]` do.
    pub fn name_of_reply(&self) -> Option<Name> {
        let holder = match self {
            Node::Name(name @ (Name::Submit | Name::Poll | Name::Source)) => return Some(*name),
            Node::Attribute(value, _) => &**value,
            Node::Index(pair) => &pair[0],
            _ => return None,
        };
        if let Node::Name(name @ (Name::Steps | Name::Parts)) = holder { Some(*name) } else { None }
    }
}

/// A filter or test, with one argument for each of its parameters.
#[derive(Clone, Debug)]
pub struct BuiltinCall {
    pub builtin: &'static Builtin,
    pub arguments: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct ItemFilter {
    pub list: Node,
    pub attribute: Node,
    pub test: BuiltinCall,
    /// Whether the items that pass the test are kept, or those that fail it.
    pub keep: bool,
}

/// The names that a source mentions, and the members that it asks of each.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    names: Names,
    members: BTreeMap<Name, Vec<String>>,
    /// How often each name stands without a member that is written out, as in `vars[key]` or `vars | tojson`.
    bare_uses: BTreeMap<Name, usize>,
    /// How often each name stands without asking one reply for another member than its `url`.
    url_uses: BTreeMap<Name, usize>,
}

impl Reads {
    pub fn has(&self, name: Name) -> bool {
        self.names.has(name)
    }

    pub fn members(&self, name: Name) -> &[String] {
        self.members.get(&name).map_or(&[], Vec::as_slice)
    }

    /// `None` if any member may be read.
    pub fn only_members(&self, name: Name) -> Option<&[String]> {
        self.bare_uses.get(&name).is_none_or(|count| *count == 0).then(|| self.members(name))
    }

    /// The use of `name` that was added last turns out to ask for this member.
    pub fn add_member(&mut self, name: Name, member: &str) {
        self.bare_uses.entry(name).and_modify(|count| *count -= 1);
        let members = self.members.entry(name).or_default();
        if let Err(index) = members.binary_search_by(|known| known.as_str().cmp(member)) {
            members.insert(index, member.to_owned());
        }
    }

    /// For a name that holds replies.
    pub fn may_read_url(&self, name: Name) -> bool {
        self.url_uses.get(&name).is_some_and(|count| *count > 0)
    }

    /// A use of `name` turns out to ask a reply for another member than its `url`.
    pub fn rule_out_url(&mut self, name: Name) {
        self.url_uses.entry(name).and_modify(|count| *count -= 1);
    }

    pub fn add(&mut self, name: Name) {
        *self.url_uses.entry(name).or_default() += 1;
        self.names = self.names.with(name);
        *self.bare_uses.entry(name).or_default() += 1;
    }
}
