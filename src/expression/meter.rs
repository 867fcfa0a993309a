//! The bounds that hold over many expressions at once: all of a job's, or all of one decision's.
//!
//! A caller opens a bound around a closure, and whatever the closure compiles or evaluates is counted. The count lives
//! in a thread-local, so that no path to an expression can forget to pass it on. All amounts are in the units of
//! [`Budget`](super::budget::Budget).

use std::cell::Cell;
use std::thread::LocalKey;

/// Eight evaluations of the largest size.
const DECISION_UNITS: usize = 512 << 20;
const COMPILING_UNITS: usize = 128 << 20;
/// A millisecond or two.
const QUICK_UNITS: usize = 1 << 20;
/// Work that reads its input a few times is quick in proportion to that input.
const QUICK_UNITS_PER_BYTE: usize = 8;

/// More than can ever be spent.
const UNBOUNDED: usize = usize::MAX;

thread_local! {
    static EVALUATING_LEFT: Cell<usize> = const { Cell::new(UNBOUNDED) };
    static COMPILING_LEFT: Cell<usize> = const { Cell::new(UNBOUNDED) };
    /// Zero once quick work has turned out not to be.
    static QUICK_LEFT: Cell<usize> = const { Cell::new(UNBOUNDED) };
    static IS_ACCEPTED: Cell<bool> = const { Cell::new(false) };
}

/// Gives one budget to all that `work` evaluates, and one to all that it compiles.
pub fn with_one_budget<T>(work: impl FnOnce() -> T) -> T {
    with(&EVALUATING_LEFT, DECISION_UNITS, || with(&COMPILING_LEFT, COMPILING_UNITS, work))
}

/// Runs `work`, which is given `input_bytes` to read, unless its expressions turn out to be costly.
///
/// They then fail at once and the result is `None`, so `work` must leave no trace outside its result.
pub fn if_quick<T>(input_bytes: usize, work: impl FnOnce() -> T) -> Option<T> {
    with(&QUICK_LEFT, QUICK_UNITS + QUICK_UNITS_PER_BYTE * input_bytes, || {
        let result = work();
        (QUICK_LEFT.get() > 0).then_some(result)
    })
}

/// Reads or compiles a job that has been accepted before. Its regular expressions are not checked again, so
/// loading it is cheap and no budget for compiling can refuse it.
pub fn as_accepted<T>(compile: impl FnOnce() -> T) -> T {
    with(&IS_ACCEPTED, true, compile)
}

fn with<V: Copy, T>(key: &'static LocalKey<Cell<V>>, value: V, work: impl FnOnce() -> T) -> T {
    /// Puts the outer value back, after a panic too.
    struct Restore<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);

    impl<V: Copy> Drop for Restore<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(key, key.replace(value));
    work()
}

pub fn is_accepted() -> bool {
    IS_ACCEPTED.get()
}

/// False if that uses up the budget for evaluating.
pub fn count_evaluating(units: usize) -> bool {
    take(&EVALUATING_LEFT, units)
}

/// False if that uses up the budget for compiling.
pub fn count_compiling(units: usize) -> bool {
    take(&COMPILING_LEFT, units)
}

/// Counts work that takes time. False if it is too much for [`if_quick`], and must not be done.
pub fn count_time(units: usize) -> bool {
    take(&QUICK_LEFT, units)
}

fn take(key: &'static LocalKey<Cell<usize>>, units: usize) -> bool {
    if key.get() != UNBOUNDED {
        key.set(key.get().saturating_sub(units));
    }
    key.get() > 0
}
