//! Small things that every part needs: time, ids and text.

pub mod id;
pub mod recent;
pub mod text;
pub mod time;
pub mod trace;
