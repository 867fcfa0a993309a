//! How a command prints a server's replies.

use serde::de::DeserializeOwned;

use super::received::Received;
use crate::cli::console::{self, Error};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints what the server sent, or `describe`'s line about it.
    pub fn print<T: DeserializeOwned>(
        self,
        item: &Received<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<(), Error> {
        match self {
            Format::Json => console::print_json(item.json()),
            Format::Text => console::print(&describe(item)),
        }
    }
}
