//! Numbers: exact up to 128 bits, and floating-point beyond.

use std::cmp::Ordering;

use super::error::{Evaluated, fail};

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i128),
    /// An integer above `i128::MAX`.
    Wide(u128),
    /// Never NaN. It may be infinite on the way to a result, so that `[2 ** attempt, 60] | min` always works.
    Float(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Number {
    /// Reads decimal text, with any spaces around it. `inf` and `nan` are words, not numbers.
    pub fn parse(text: &str) -> Option<Number> {
        let text = text.trim();
        if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
            return None;
        }
        let integer = text.parse().map(Number::Int).or_else(|_| text.parse().map(Number::Wide));
        integer.ok().or_else(|| text.parse().ok().map(Number::Float))
    }

    pub fn unsigned(value: u128) -> Number {
        i128::try_from(value).map_or(Number::Wide(value), Number::Int)
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Number::Int(value) => value as f64,
            Number::Wide(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    fn as_u128(self) -> Option<u128> {
        match self {
            Number::Int(value) => value.try_into().ok(),
            Number::Wide(value) => Some(value),
            Number::Float(_) => None,
        }
    }

    pub fn is_zero(self) -> bool {
        self.as_f64() == 0.0
    }

    /// Drops the fraction. A float past 128 bits has none, and stays a float.
    pub fn truncated(self) -> Number {
        match self {
            Number::Float(value) if value.abs() < i128::MAX as f64 => Number::Int(value as i128),
            Number::Float(value) if value > 0.0 && value < u128::MAX as f64 => Number::Wide(value as u128),
            other => other,
        }
    }

    pub fn negated(self) -> Number {
        match self {
            Number::Int(value) => value.checked_neg().map_or(Number::Wide(value.unsigned_abs()), Number::Int),
            Number::Wide(value) => {
                0_i128.checked_sub_unsigned(value).map_or(Number::Float(-(value as f64)), Number::Int)
            }
            Number::Float(value) => Number::Float(-value),
        }
    }

    pub fn compare(self, other: Number) -> Ordering {
        let roughly = self.as_f64().partial_cmp(&other.as_f64()).unwrap_or(Ordering::Equal);
        // Integers that differ may round to one float.
        roughly.then_with(|| match (self.truncated(), other.truncated()) {
            (Number::Int(a), Number::Int(b)) => a.cmp(&b),
            (Number::Wide(a), Number::Wide(b)) => a.cmp(&b),
            (Number::Float(_), Number::Float(_)) => Ordering::Equal,
            (Number::Float(a), _) => a.total_cmp(&0.0),
            (_, Number::Float(b)) => 0_f64.total_cmp(&b),
            (Number::Int(_), Number::Wide(_)) => Ordering::Less,
            (Number::Wide(_), Number::Int(_)) => Ordering::Greater,
        })
    }

    pub fn apply(self, operation: Arithmetic, other: Number) -> Evaluated<Number> {
        use Arithmetic::*;
        if matches!(operation, Divide | FloorDivide | Remainder) && other.is_zero() {
            return fail("division by zero");
        }
        if let (Number::Int(a), Number::Int(b)) = (self, other)
            && let Some(exact) = signed(operation, a, b)
        {
            return Ok(Number::Int(exact));
        }
        if let (Some(a), Some(b)) = (self.as_u128(), other.as_u128())
            && let Some(exact) = unsigned(operation, a, b)
        {
            return Ok(Number::unsigned(exact));
        }
        let (a, b) = (self.as_f64(), other.as_f64());
        let result = match operation {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            FloorDivide => (a / b).floor(),
            Remainder if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
            Remainder => a % b,
            Power => a.powf(b),
        };
        if result.is_nan() { fail("the arithmetic has no real result") } else { Ok(Number::Float(result)) }
    }

    /// As in JSON.
    pub fn to_text(self) -> Evaluated<String> {
        match self {
            Number::Int(value) => Ok(value.to_string()),
            Number::Wide(value) => Ok(value.to_string()),
            Number::Float(value) => match serde_json::Number::from_f64(value) {
                Some(finite) => Ok(finite.to_string()),
                None => fail("a number is too large"),
            },
        }
    }
}

/// Division rounds down and a remainder has the divisor's sign, as in Jinja.
fn signed(operation: Arithmetic, a: i128, b: i128) -> Option<i128> {
    let rounds_up = || a.checked_rem(b).is_some_and(|rest| rest != 0) && (a < 0) != (b < 0);
    match operation {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => None,
        Arithmetic::FloorDivide => Some(a.checked_div(b)? - i128::from(rounds_up())),
        Arithmetic::Remainder => Some(a.checked_rem(b)? + if rounds_up() { b } else { 0 }),
        Arithmetic::Power => a.checked_pow(b.try_into().ok()?),
    }
}

fn unsigned(operation: Arithmetic, a: u128, b: u128) -> Option<u128> {
    match operation {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => None,
        Arithmetic::FloorDivide => a.checked_div(b),
        Arithmetic::Remainder => a.checked_rem(b),
        Arithmetic::Power => a.checked_pow(b.try_into().ok()?),
    }
}
