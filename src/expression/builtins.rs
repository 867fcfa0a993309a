//! Every filter, test and method there is. Each pays for its work, and none is reachable unless it is listed here.

use bytes::Bytes;

use super::args::{Args, or_else};
use super::data::Data;
use super::error::{Evaluated, fail};
use super::number::{Arithmetic, Number};
use super::operators::Comparison;
use super::{list_filters as list, text_filters as text};

type Implementation = fn(Data, &Args<'_>) -> Evaluated<Data>;

#[derive(Debug)]
pub struct Builtin {
    /// Its name, then any aliases.
    pub names: &'static [&'static str],
    pub parameters: &'static [&'static str],
    /// How many of the parameters must be given. The others default to undefined.
    pub required: usize,
    pub run: Implementation,
}

const fn builtin(names: &'static [&str], parameters: &'static [&str], required: usize, run: Implementation) -> Builtin {
    Builtin { names, parameters, required, run }
}

const fn plain(names: &'static [&str], run: Implementation) -> Builtin {
    builtin(names, &[], 0, run)
}

const fn binary(names: &'static [&str], run: Implementation) -> Builtin {
    builtin(names, &["other"], 1, run)
}

pub fn find(table: &'static [Builtin], name: &str) -> Option<&'static Builtin> {
    table.iter().find(|builtin| builtin.names.contains(&name))
}

pub fn names(table: &'static [Builtin]) -> impl Iterator<Item = &'static str> {
    table.iter().flat_map(|builtin| builtin.names).copied()
}

pub static FILTERS: &[Builtin] = &[
    builtin(&["default", "d"], &["default_value", "boolean"], 0, default),
    plain(&["length", "count"], |value, args| Ok(Data::int(value.length(args.budget)? as u64))),
    plain(&["bool"], |value, _| Ok(Data::Bool(value.is_true()))),
    builtin(&["int"], &["default"], 0, |value, args| convert(&value, args, Number::truncated)),
    builtin(&["float"], &["default"], 0, |value, args| convert(&value, args, |number| Number::Float(number.as_f64()))),
    plain(&["abs"], abs),
    builtin(&["round"], &["precision", "method"], 0, round),
    plain(&["string"], text::string),
    plain(&["safe"], text::safe),
    plain(&["lower"], text::lower),
    plain(&["upper"], text::upper),
    plain(&["capitalize"], text::capitalize),
    plain(&["title"], text::title),
    builtin(&["trim"], &["chars"], 0, text::trim),
    builtin(&["truncate"], &["length", "killwords", "end", "leeway"], 0, text::truncate),
    builtin(&["split"], &["sep", "maxsplit"], 0, text::split),
    builtin(&["replace"], &["old", "new", "count"], 2, text::replace),
    builtin(&["capture"], &["pattern"], 1, text::capture),
    plain(&["tojson"], text::tojson),
    plain(&["escape", "e"], text::escape),
    plain(&["b64encode"], text::b64encode),
    plain(&["urlencode"], text::urlencode),
    plain(&["list"], list::list),
    plain(&["many"], list::many),
    plain(&["first"], list::first),
    plain(&["last"], list::last),
    plain(&["reverse"], |value, args| value.slice(None, None, -1, args.budget)),
    plain(&["items"], list::items),
    builtin(&["strings"], &["key"], 0, list::strings),
    builtin(&["join"], &["d", "attribute"], 0, list::join),
    builtin(&["sum"], &["attribute", "start"], 0, list::sum),
    builtin(&["min"], &["case_sensitive", "attribute"], 0, list::min),
    builtin(&["max"], &["case_sensitive", "attribute"], 0, list::max),
    builtin(&["unique"], &["case_sensitive", "attribute"], 0, list::unique),
    builtin(&["sort"], &["reverse", "case_sensitive", "attribute"], 0, list::sort),
    builtin(&["batch"], &["linecount"], 1, list::batch),
];

/// What `map(attribute=…)` does to each item.
pub static MAP_ATTRIBUTE: Builtin = builtin(&["map"], &["attribute", "default"], 1, |value, args| {
    Ok(or_else(value.follow(&args.values[0], args.budget)?, &args.values[1]))
});

pub static TESTS: &[Builtin] = &[
    plain(&["defined"], |value, _| Ok(Data::Bool(!value.is_undefined()))),
    plain(&["undefined"], |value, _| Ok(Data::Bool(value.is_undefined()))),
    plain(&["none", "null"], |value, _| Ok(Data::Bool(matches!(value, Data::Null)))),
    plain(&["boolean"], |value, _| Ok(Data::Bool(matches!(value, Data::Bool(_))))),
    plain(&["true"], |value, _| Ok(Data::Bool(matches!(value, Data::Bool(true))))),
    plain(&["false"], |value, _| Ok(Data::Bool(matches!(value, Data::Bool(false))))),
    plain(&["number"], |value, _| Ok(Data::Bool(matches!(value, Data::Number(..))))),
    plain(&["integer"], |value, _| Ok(Data::Bool(matches!(value, Data::Number(Number::Int(_) | Number::Wide(_), _))))),
    plain(&["float"], |value, _| Ok(Data::Bool(matches!(value, Data::Number(Number::Float(_), _))))),
    plain(&["string"], |value, _| Ok(Data::Bool(value.text_bytes().is_some()))),
    plain(&["sequence"], |value, _| Ok(Data::Bool(value.is_list()))),
    plain(&["mapping"], |value, _| Ok(Data::Bool(value.is_map()))),
    plain(&["iterable"], |value, _| Ok(Data::Bool(value.is_list() || value.is_map() || value.text_bytes().is_some()))),
    plain(&["even"], |value, _| has_remainder(&value, Number::Int(2), 0)),
    plain(&["odd"], |value, _| has_remainder(&value, Number::Int(2), 1)),
    binary(&["divisibleby"], |value, args| has_remainder(&value, number(&args.values[0])?, 0)),
    binary(&["eq", "equalto", "=="], |value, args| compare(Comparison::Equal, &value, args)),
    binary(&["ne", "!="], |value, args| compare(Comparison::NotEqual, &value, args)),
    binary(&["lt", "lessthan", "<"], |value, args| compare(Comparison::Less, &value, args)),
    binary(&["le", "<="], |value, args| compare(Comparison::LessOrEqual, &value, args)),
    binary(&["gt", "greaterthan", ">"], |value, args| compare(Comparison::Greater, &value, args)),
    binary(&["ge", ">="], |value, args| compare(Comparison::GreaterOrEqual, &value, args)),
    binary(&["in"], |value, args| compare(Comparison::In, &value, args)),
    binary(&["startingwith"], text::starts_with),
    binary(&["endingwith"], text::ends_with),
];

/// The Python methods that people write in Jinja out of habit.
pub static METHODS: &[Builtin] = &[
    builtin(&["get"], &["key", "default"], 1, |value, args| {
        Ok(or_else(value.get(&args.values[0], args.budget)?, &args.values[1]))
    }),
    plain(&["keys"], |value, args| list::project(&value, args, |key, _| key)),
    plain(&["values"], |value, args| list::project(&value, args, |_, value| value)),
    plain(&["items"], list::items),
    plain(&["lower"], text::lower),
    plain(&["upper"], text::upper),
    builtin(&["strip"], &["chars"], 0, text::trim),
    builtin(&["split"], &["sep", "maxsplit"], 0, text::split),
    builtin(&["replace"], &["old", "new", "count"], 2, text::replace),
    binary(&["startswith"], text::starts_with),
    binary(&["endswith"], text::ends_with),
];

fn default(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let replace = value.is_undefined() || args.values[1].is_true() && !value.is_true();
    Ok(if replace { or_else(args.values[0].clone(), &Data::Text(Bytes::new())) } else { value })
}

fn convert(value: &Data, args: &Args<'_>, to: fn(Number) -> Number) -> Evaluated<Data> {
    Ok(match value.read_number(args.budget)? {
        Some(number) => to(number).into(),
        None => or_else(args.values[0].clone(), &to(Number::Int(0)).into()),
    })
}

fn number(value: &Data) -> Evaluated<Number> {
    value.as_number().map_or_else(|| fail(format!("a number is needed, not {}", value.kind())), Ok)
}

fn abs(value: Data, _: &Args<'_>) -> Evaluated<Data> {
    let value = number(&value)?;
    Ok(if value.as_f64() < 0.0 { value.negated() } else { value }.into())
}

fn round(value: Data, args: &Args<'_>) -> Evaluated<Data> {
    let value = number(&value)?;
    let precision = args.values[0].optional_integer()?.unwrap_or(0).clamp(-300, 300) as i32;
    let method = match &args.text(1)?[..] {
        b"" | b"common" => f64::round,
        b"ceil" => f64::ceil,
        b"floor" => f64::floor,
        _ => return fail("the method must be 'common', 'ceil' or 'floor'"),
    };
    let is_float = matches!(value, Number::Float(_));
    let scale = 10_f64.powi(precision.abs());
    let rounded = match precision {
        ..0 => method(value.as_f64() / scale) * scale,
        _ if is_float && (value.as_f64() * scale).is_finite() => method(value.as_f64() * scale) / scale,
        _ => return Ok(value.into()),
    };
    Ok(if is_float { Number::Float(rounded) } else { Number::Float(rounded).truncated() }.into())
}

/// Whether `value` is a number that leaves `rest` when divided.
fn has_remainder(value: &Data, divisor: Number, rest: i128) -> Evaluated<Data> {
    let Some(value) = value.as_number() else { return Ok(Data::Bool(false)) };
    Ok(Data::Bool(value.apply(Arithmetic::Remainder, divisor)?.compare(Number::Int(rest)).is_eq()))
}

fn compare(comparison: Comparison, value: &Data, args: &Args<'_>) -> Evaluated<Data> {
    comparison.holds(value, &args.values[0], args.budget).map(Data::Bool)
}
