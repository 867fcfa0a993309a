//! polld's library exports only `run`, so the modules under test are compiled again here, from their own files.

#[path = "../../src/domain"]
pub mod domain {
    pub mod expression;
    pub mod hint;
    pub mod json;
    pub mod recent;
    pub mod reply;
    pub mod text;
    pub mod time;
    pub mod xml;
}
