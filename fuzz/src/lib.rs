//! polld's library exports only `run`, so the modules under test are compiled again here, from their own files.

#[path = "../../src/base"]
pub mod base {
    pub mod recent;
    pub mod text;
    pub mod time;
}

#[path = "../../src/expression/mod.rs"]
pub mod expression;

#[path = "../../src/formats/mod.rs"]
pub mod formats;

#[path = "../../src/domain/http/hint.rs"]
pub mod hint;
