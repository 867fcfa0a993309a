//! Turns minijinja's syntax tree into one that owns its text, with every name, filter and argument checked.

use std::ops::Range;

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::value::ValueKind;

use super::builtins::{self, Builtin, FILTERS, METHODS, TESTS};
use super::data::Data;
use super::error::SyntaxError;
use super::number::{Arithmetic, Number};
use super::operators::Comparison;
use super::pattern::Pattern;
use super::scope::Name;
use super::tree::{BuiltinCall, ItemFilter, Node, Reads};
use super::{meter, syntax};
use crate::base::text::suggest;

/// Bounds the recursion of compiling and evaluating. Each link in a chain of operators or filters is a level.
const DEEPEST: usize = 200;
const MOST_PATTERNS: usize = 12;

/// Filters that take the name of another filter, or of a test.
pub const HIGHER_FILTERS: [&str; 5] = ["map", "select", "reject", "selectattr", "rejectattr"];

const UNDEFINED: Node = Node::Constant(Data::Undefined);

/// Boxed, because results pass through every frame of the recursion.
type CompileResult<T> = Result<T, Box<SyntaxError>>;

pub struct TreeBuilder<'a> {
    source: &'a str,
    pub reads: Reads,
    /// Where the expression in hand starts in `source`.
    start: usize,
    depth: usize,
    patterns: usize,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(source: &'a str) -> TreeBuilder<'a> {
        TreeBuilder { source, reads: Reads::default(), start: 0, depth: 0, patterns: 0 }
    }

    /// Compiles the expression at `span` of the source.
    pub fn compile(&mut self, span: Range<usize>) -> Result<Node, SyntaxError> {
        self.start = span.start;
        self.node(&syntax::parse(self.source, span)?).map_err(|error| *error)
    }

    fn error<T>(&self, at: u32, problem: impl Into<String>, mend: impl Into<String>) -> CompileResult<T> {
        Err(Box::new(SyntaxError::new(self.source, self.start + at as usize, problem, mend)))
    }

    fn unknown<T>(
        &self,
        at: u32,
        what: &str,
        name: &str,
        known: impl Iterator<Item = &'static str>,
    ) -> CompileResult<T> {
        let mend = suggest(name, known.filter(|known| is_identifier(known)));
        let shown = if is_identifier(name) { format!(" `{name:.40}`") } else { String::new() };
        self.error(at, format!("unknown {what}{shown}"), mend)
    }

    fn node(&mut self, expr: &Expr<'_>) -> CompileResult<Node> {
        if self.depth == DEEPEST {
            return self.error(
                0,
                "too long a chain of operators",
                format!("use at most {DEEPEST}, or `in` with a list"),
            );
        }
        self.depth += 1;
        let at = expr.span().start_offset;
        let node = match expr {
            Expr::Const(constant) => Ok(Node::Constant(literal(&constant.value))),
            Expr::Var(var) => self.name(var.id, at),
            Expr::List(list) => self.nodes(list.items.iter()).map(Node::List),
            Expr::Tuple(tuple) => self.nodes(tuple.items.iter()).map(Node::List),
            Expr::Map(map) => self.map(map),
            Expr::GetAttr(get) => self.member(&get.expr, get.name),
            Expr::GetItem(get) => self.index(get),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.chain(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => self.filter(filter, at),
            Expr::Test(test) => self.test(test, at),
            Expr::Call(call) => self.function(call, at),
        };
        self.depth -= 1;
        node
    }

    fn nodes<'e>(&mut self, exprs: impl Iterator<Item = &'e Expr<'e>>) -> CompileResult<Vec<Node>> {
        exprs.map(|expr| self.node(expr)).collect()
    }

    fn optional(&mut self, expr: Option<&Expr<'_>>) -> CompileResult<Node> {
        expr.map_or(Ok(UNDEFINED), |expr| self.node(expr))
    }

    fn name(&mut self, id: &str, at: u32) -> CompileResult<Node> {
        match Name::ALL.into_iter().find(|name| name.as_str() == id) {
            Some(Name::GiveUp) => self.error(at, "`give_up` is a function", "write `give_up('why')`"),
            Some(name) => {
                self.reads.add(name);
                Ok(Node::Name(name))
            }
            None if id == "null" => Ok(Node::Constant(Data::Null)),
            None => {
                self.unknown(at, "name", id, Name::ALL.into_iter().map(Name::as_str).chain(["null", "true", "false"]))
            }
        }
    }

    fn map(&mut self, map: &ast::Map<'_>) -> CompileResult<Node> {
        let members = map.keys.iter().zip(&map.values).map(|(key, value)| Ok([self.node(key)?, self.node(value)?]));
        members.collect::<CompileResult<_>>().map(Node::Map)
    }

    fn index(&mut self, get: &ast::GetItem<'_>) -> CompileResult<Node> {
        match literal_text(&get.subscript_expr) {
            Some(key) => self.member(&get.expr, key),
            None => Ok(Node::Index(Box::new([self.node(&get.expr)?, self.node(&get.subscript_expr)?]))),
        }
    }

    fn member(&mut self, value: &Expr<'_>, key: &str) -> CompileResult<Node> {
        let value = self.node(value)?;
        if let Node::Name(name) = value {
            self.reads.add_member(name, key);
        }
        if let Some(name) = value.name_of_reply().filter(|_| key != "url") {
            self.reads.rule_out_url(name);
        }
        Ok(Node::Attribute(Box::new(value), key.into()))
    }

    fn slice(&mut self, slice: &ast::Slice<'_>) -> CompileResult<Node> {
        let value = self.node(&slice.expr)?;
        let [start, stop, step] = [&slice.start, &slice.stop, &slice.step].map(|bound| self.optional(bound.as_ref()));
        Ok(Node::Slice(Box::new([value, start?, stop?, step?])))
    }

    fn unary(&mut self, unary: &ast::UnaryOp<'_>) -> CompileResult<Node> {
        let value = Box::new(self.node(&unary.expr)?);
        Ok(match unary.op {
            UnaryOpKind::Not => Node::Not(value),
            UnaryOpKind::Neg => Node::Negate(value),
        })
    }

    fn binary(&mut self, binary: &ast::BinOp<'_>) -> CompileResult<Node> {
        Ok(combine(binary.op, self.node(&binary.left)?, self.node(&binary.right)?))
    }

    fn chain(&mut self, chain: &ast::Compare<'_>) -> CompileResult<Node> {
        let first = self.node(&chain.expr)?;
        let mut rest = Vec::new();
        for link in &chain.ops {
            let comparison = match link.op {
                CompareOpKind::Eq => Comparison::Equal,
                CompareOpKind::Ne => Comparison::NotEqual,
                CompareOpKind::Lt => Comparison::Less,
                CompareOpKind::Lte => Comparison::LessOrEqual,
                CompareOpKind::Gt => Comparison::Greater,
                CompareOpKind::Gte => Comparison::GreaterOrEqual,
                CompareOpKind::In => Comparison::In,
                CompareOpKind::NotIn => Comparison::NotIn,
            };
            rest.push((comparison, self.node(&link.expr)?));
        }
        Ok(Node::Compare(Box::new(first), rest))
    }

    fn choice(&mut self, choice: &ast::IfExpr<'_>) -> CompileResult<Node> {
        let (then, test) = (self.node(&choice.true_expr)?, self.node(&choice.test_expr)?);
        Ok(Node::If(Box::new([test, then, self.optional(choice.false_expr.as_ref())?])))
    }

    fn test(&mut self, test: &ast::Test<'_>, at: u32) -> CompileResult<Node> {
        Ok(Node::Apply(Box::new(self.node(&test.expr)?), self.test_call(test.name, &test.args, at)?))
    }

    fn test_call(&mut self, name: &str, args: &[CallArg<'_>], at: u32) -> CompileResult<BuiltinCall> {
        match builtins::find(TESTS, name) {
            Some(test) => self.call(test, args, at),
            None => self.unknown(at, "test", name, builtins::names(TESTS)),
        }
    }

    fn filter_call(&mut self, name: &str, args: &[CallArg<'_>], at: u32) -> CompileResult<BuiltinCall> {
        match builtins::find(FILTERS, name) {
            Some(filter) => self.call(filter, args, at),
            None if HIGHER_FILTERS.contains(&name) => {
                self.error(at, format!("`map` cannot apply `{name}`"), "use `map(attribute=…)` or a plain filter")
            }
            None => self.unknown(at, "filter", name, builtins::names(FILTERS).chain(HIGHER_FILTERS)),
        }
    }

    fn filter(&mut self, filter: &ast::Filter<'_>, at: u32) -> CompileResult<Node> {
        let value = self.optional(filter.expr.as_ref())?;
        self.filter_on(value, filter.name, &filter.args, at)
    }

    fn filter_on(&mut self, value: Node, name: &str, args: &[CallArg<'_>], at: u32) -> CompileResult<Node> {
        let (attribute, args) = match (name, args) {
            ("map", [CallArg::Pos(first), rest @ ..]) => {
                return Ok(Node::Each(Box::new(value), self.filter_call(self.quoted_name(first, at)?, rest, at)?));
            }
            ("map", _) => return Ok(Node::Each(Box::new(value), self.call(&builtins::MAP_ATTRIBUTE, args, at)?)),
            ("select" | "reject", _) => (UNDEFINED, args),
            ("selectattr" | "rejectattr", [CallArg::Pos(first), rest @ ..]) => (self.node(first)?, rest),
            ("selectattr" | "rejectattr", _) => {
                return self.error(at, format!("`{name}` lacks an attribute"), format!("write `{name}('key')`"));
            }
            _ => return Ok(Node::Apply(Box::new(value), self.filter_call(name, args, at)?)),
        };
        let test = match args {
            [CallArg::Pos(first), rest @ ..] => self.test_call(self.quoted_name(first, at)?, rest, at)?,
            _ => self.filter_call("bool", args, at)?,
        };
        Ok(Node::Select(Box::new(ItemFilter { list: value, attribute, test, keep: name.starts_with("select") })))
    }

    fn quoted_name<'e>(&self, expr: &'e Expr<'_>, at: u32) -> CompileResult<&'e str> {
        match literal_text(expr) {
            Some(name) => Ok(name),
            None => self.error(at, "the name of a filter or test is needed", "write it out, in quotes"),
        }
    }

    /// Matches arguments to parameters, by position or by name.
    fn call(&mut self, builtin: &'static Builtin, args: &[CallArg<'_>], at: u32) -> CompileResult<BuiltinCall> {
        let mut given = vec![None; builtin.parameters.len()];
        let mut fits = true;
        for (position, arg) in args.iter().enumerate() {
            let (index, expr) = match arg {
                CallArg::Pos(expr) => (Some(position), expr),
                CallArg::Kwarg(name, expr) => (builtin.parameters.iter().position(|known| known == name), expr),
                CallArg::PosSplat(expr) | CallArg::KwargSplat(expr) => (None, expr),
            };
            fits &=
                index.and_then(|index| given.get_mut(index)).is_some_and(|argument| argument.replace(expr).is_none());
        }
        if !fits || given[..builtin.required].iter().any(Option::is_none) {
            let name = builtin.names[0];
            let mend = format!("write `{name}({})`", builtin.parameters.join(", "));
            return self.error(at, format!("wrong arguments for `{name}`"), mend);
        }
        if builtin.names == ["capture"]
            && !meter::is_accepted()
            && let Some(pattern) = given[0].and_then(literal_text)
        {
            self.check_pattern(pattern, at)?;
        }
        let arguments = given.into_iter().map(|expr| self.optional(expr)).collect::<CompileResult<_>>()?;
        Ok(BuiltinCall { builtin, arguments })
    }

    fn check_pattern(&mut self, pattern: &str, at: u32) -> CompileResult<()> {
        self.patterns += 1;
        if self.patterns > MOST_PATTERNS {
            return self.error(at, "too many regular expressions", format!("use at most {MOST_PATTERNS}"));
        }
        let pattern = Pattern::get(pattern).or_else(|bad| self.error(at, bad.problem, bad.mend))?;
        if !meter::count_compiling(pattern.compiling_price) {
            let mend = "use fewer in one job, or write `[A-Za-z0-9_]` for `\\w`";
            return self.error(at, "the job's regular expressions together are too large", mend);
        }
        Ok(())
    }

    fn function(&mut self, call: &ast::Call<'_>, at: u32) -> CompileResult<Node> {
        let name = match &call.expr {
            Expr::Var(var) => var.id,
            Expr::GetAttr(method) => return self.method(method, &call.args, at),
            _ => return self.error(at, "a call of something that is not a function", "remove the brackets"),
        };
        let positional =
            call.args.iter().filter_map(|arg| if let CallArg::Pos(expr) = arg { Some(expr) } else { None });
        let mut arguments = self.nodes(positional)?;
        match (name, (arguments.len() == call.args.len()).then_some(arguments.len())) {
            ("range", Some(1..=3)) => Ok(Node::Range(arguments)),
            ("range", _) => self.error(at, "wrong arguments for `range`", "write `range(start, stop, step)`"),
            ("give_up", Some(0..=1)) => {
                self.reads.add(Name::GiveUp);
                Ok(Node::GiveUp(Box::new(arguments.pop().unwrap_or_else(|| Node::Constant("gave up".into())))))
            }
            ("give_up", _) => self.error(at, "wrong arguments for `give_up`", "write `give_up('why')`"),
            ("min" | "max", _) => self.error(at, format!("`{name}` is a filter"), format!("write `[a, b] | {name}`")),
            _ if builtins::find(FILTERS, name).is_some() => {
                self.error(at, format!("`{name}` is a filter"), format!("write `value | {name}`"))
            }
            _ => self.unknown(at, "function", name, ["range", "give_up"].into_iter()),
        }
    }

    fn method(&mut self, method: &ast::GetAttr<'_>, args: &[CallArg<'_>], at: u32) -> CompileResult<Node> {
        match builtins::find(METHODS, method.name) {
            Some(builtin) => Ok(Node::Apply(Box::new(self.node(&method.expr)?), self.call(builtin, args, at)?)),
            None => self.unknown(at, "method", method.name, builtins::names(METHODS)),
        }
    }
}

fn combine(operator: BinOpKind, left: Node, right: Node) -> Node {
    let pair = Box::new([left, right]);
    let comparison = match operator {
        BinOpKind::ScAnd => return Node::And(pair),
        BinOpKind::ScOr => return Node::Or(pair),
        BinOpKind::Concat => return Node::Concatenate(pair),
        BinOpKind::Add => return Node::Arithmetic(Arithmetic::Add, pair),
        BinOpKind::Sub => return Node::Arithmetic(Arithmetic::Subtract, pair),
        BinOpKind::Mul => return Node::Arithmetic(Arithmetic::Multiply, pair),
        BinOpKind::Div => return Node::Arithmetic(Arithmetic::Divide, pair),
        BinOpKind::FloorDiv => return Node::Arithmetic(Arithmetic::FloorDivide, pair),
        BinOpKind::Rem => return Node::Arithmetic(Arithmetic::Remainder, pair),
        BinOpKind::Pow => return Node::Arithmetic(Arithmetic::Power, pair),
        BinOpKind::Eq => Comparison::Equal,
        BinOpKind::Ne => Comparison::NotEqual,
        BinOpKind::Lt => Comparison::Less,
        BinOpKind::Lte => Comparison::LessOrEqual,
        BinOpKind::Gt => Comparison::Greater,
        BinOpKind::Gte => Comparison::GreaterOrEqual,
        BinOpKind::In => Comparison::In,
    };
    let [left, right] = *pair;
    Node::Compare(Box::new(left), vec![(comparison, right)])
}

fn literal(value: &minijinja::Value) -> Data {
    match value.kind() {
        ValueKind::Bool => Data::Bool(value.is_true()),
        ValueKind::String => value.as_str().unwrap_or_default().into(),
        ValueKind::Number if value.is_integer() => {
            u128::try_from(value.clone()).map_or(Data::Null, |value| Number::unsigned(value).into())
        }
        ValueKind::Number => f64::try_from(value.clone()).map_or(Data::Null, |value| Number::Float(value).into()),
        _ => Data::Null,
    }
}

fn literal_text<'e>(expr: &'e Expr<'_>) -> Option<&'e str> {
    if let Expr::Const(constant) = expr { constant.value.as_str() } else { None }
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
