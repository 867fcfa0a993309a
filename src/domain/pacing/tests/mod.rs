//! Tests of the pace and the limiter together.

mod properties;
mod protocol;

use crate::base::time::Time;

const START: Time = Time(1_700_000_000_000_000);

fn at(seconds: f64) -> Time {
    START.plus(seconds)
}
