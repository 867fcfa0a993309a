//! What was compiled lately, by its source. A job is compiled for each poll, and most jobs of one caller are alike.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::LocalKey;

/// All are forgotten once their sources add up to this many of the longest.
const LONGEST_SOURCES_KEPT: usize = 32;

pub struct Recent<T> {
    by_source: HashMap<Box<str>, Arc<T>>,
    bytes: usize,
    max_source_bytes: usize,
}

impl<T> Recent<T> {
    /// What comes from a longer source is not kept.
    pub fn new(max_source_bytes: usize) -> RefCell<Recent<T>> {
        RefCell::new(Recent { by_source: HashMap::new(), bytes: 0, max_source_bytes })
    }

    pub fn get_or_compile<E>(
        recent: &'static LocalKey<RefCell<Recent<T>>>,
        source: &str,
        compile: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        recent.with_borrow_mut(|recent| {
            if source.len() > recent.max_source_bytes {
                return compile(source).map(Arc::new);
            }
            if let Some(known) = recent.by_source.get(source) {
                return Ok(known.clone());
            }
            let compiled = Arc::new(compile(source)?);
            if recent.bytes + source.len() > LONGEST_SOURCES_KEPT * recent.max_source_bytes {
                recent.by_source.clear();
                recent.bytes = 0;
            }
            recent.bytes += source.len();
            recent.by_source.insert(source.into(), compiled.clone());
            Ok(compiled)
        })
    }
}
