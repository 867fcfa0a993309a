//! Telling an expired link from other refusals, and whether two lists of links are of the same files.

use super::paging::digest_of;
use crate::domain::http::answer::{Answer, Auth};
use crate::domain::job::part_limit::MAX_PARTS;
use crate::domain::spec::{Formula, link};
use crate::expression::{Expression, Scope};
use crate::formats::json::Json;

/// Whether the reply refuses a link that may have expired. Some stores say only that access is denied.
pub fn refuses_signed_link(answer: &Answer) -> bool {
    let reply = &answer.reply;
    if !matches!(reply.code, 400 | 401 | 403 | 404 | 410) {
        return false;
    }
    let says_expired = reply.text().to_ascii_lowercase().contains("expired");
    match (link::is_signed(&reply.url), answer.auth == Auth::Withheld) {
        (true, true) => says_expired || matches!(reply.code, 401 | 403 | 410),
        (true, false) | (false, true) => says_expired,
        (false, false) => false,
    }
}

/// What tells an item from the others in its list: the files that it links to, or else the item itself.
fn identity(item: &Json) -> Vec<String> {
    fn gather_files(value: &Json, files: &mut Vec<String>) {
        if let Some(text) = value.as_str().filter(|text| link::has_scheme(text) || text.starts_with('/')) {
            files.extend(text.split('?').next().map(String::from));
        }
        value.items().chain(value.members().map(|(_, member)| member)).for_each(|inner| gather_files(&inner, files));
    }
    let mut files = Vec::new();
    gather_files(item, &mut files);
    if files.is_empty() { vec![item.text().into()] } else { files }
}

/// Equal for two lists of the same files in the same order. Downloads are known by their index, so another order would
/// double some files and skip others. A file that is alone may have moved, if `trusts_lone_file`.
pub fn digest_of_files(for_each: &Formula<Expression>, scope: &Scope, trusts_lone_file: bool) -> u64 {
    let items = for_each.eval(scope).ok().and_then(|list| list.items(MAX_PARTS + 1)).unwrap_or_default();
    if items.len() == 1 && trusts_lone_file {
        return 0;
    }
    digest_of(&serde_json::to_vec(&items.iter().map(identity).collect::<Vec<_>>()).unwrap_or_default())
}
