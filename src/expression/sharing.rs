//! Which compiled formulas are shared between jobs.

use super::meter;

pub const MAX_SHARED_BYTES: usize = 2048;

/// Each new job's regular expressions must be checked, and counted against its own budget.
pub fn may_share(source: &str) -> bool {
    meter::is_accepted() || !source.contains("capture")
}
