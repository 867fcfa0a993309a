//! Reads the tenants file. A fault is told by its line and field, and never by its value, which may be a key.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;

use super::{Allowance, Key, KeyDigest, Keys, Role, check_name, parse_network};
use crate::domain::http::address::AddressRule;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct FileFields {
    #[serde(default)]
    tenants: BTreeMap<String, Spanned<TenantFields>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TenantFields {
    max_active_jobs: Option<u32>,
    max_stored_bytes: Option<ByteSize>,
    #[serde(default)]
    allow_network: Vec<Spanned<String>>,
    #[serde(default)]
    keys: Vec<Spanned<KeyFields>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { name = \"backend\", key = \"…\" }")]
struct KeyFields {
    name: Option<String>,
    key: Option<String>,
    sha256: Option<String>,
    role: Option<String>,
}

pub struct FileFault {
    line: usize,
    /// Empty if the file is not TOML at all.
    field: String,
    message: String,
}

impl FileFault {
    fn new(source: &str, span: Range<usize>, field: impl Into<String>, message: impl Into<String>) -> FileFault {
        let line = 1 + source.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        FileFault { line, field: field.into(), message: message.into() }
    }
}

impl fmt::Display for FileFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.field.is_empty() { "" } else { ": " };
        write!(f, "line {}: {}{separator}{}", self.line, self.field, self.message)
    }
}

/// Adds the file's keys to `keys`, and gives what else it sets for each tenant.
pub fn read(source: &str, keys: &mut Keys, common: &AddressRule) -> Result<HashMap<String, Allowance>, FileFault> {
    let mut allowances = HashMap::new();
    for (name, fields) in parse(source)?.tenants {
        let tenant = check_name(&name).map_err(|why| FileFault::new(source, fields.span(), "tenants.NAME", why))?;
        let fields = fields.into_inner();
        for (index, entry) in fields.keys.iter().enumerate() {
            let fault = |field: &str, why: &str| {
                FileFault::new(source, entry.span(), format!("tenants.{name}.keys[{index}]{field}"), why)
            };
            let key = entry.get_ref().check(&tenant, index).map_err(|(field, why)| fault(field, why))?;
            keys.add(key).map_err(|why| fault("", &why))?;
        }
        let mut addresses = common.clone();
        for (index, text) in fields.allow_network.iter().enumerate() {
            let field = format!("tenants.{name}.allow_network[{index}]");
            let fault = || FileFault::new(source, text.span(), field, "must be a network, such as 10.0.0.0/8");
            addresses.allowed.push(parse_network(text.get_ref()).ok_or_else(fault)?);
        }
        let (max_active_jobs, max_stored_bytes) = (fields.max_active_jobs, fields.max_stored_bytes.map(|size| size.0));
        allowances.insert(name, Allowance { max_active_jobs, max_stored_bytes, addresses: Arc::new(addresses) });
    }
    Ok(allowances)
}

impl KeyFields {
    /// An error is a field and what is wrong with it.
    fn check(&self, tenant: &Arc<str>, index: usize) -> Result<Key, (&'static str, &'static str)> {
        let digest = match (&self.key, &self.sha256) {
            (Some(key), None) => {
                KeyDigest::of(key).ok_or((".key", "must be ASCII without spaces; `polld keygen` makes one"))?
            }
            (None, Some(digest)) => KeyDigest::from_hex(digest).ok_or((".sha256", "must be 64 hexadecimal digits"))?,
            _ => return Err(("", "needs either `key` or `sha256`")),
        };
        let role = match self.role.as_deref().map(|role| role.trim().to_lowercase()).as_deref() {
            None | Some("write") => Role::Write,
            Some("read") => Role::Read,
            Some("metrics") => Role::Metrics,
            Some(_) => return Err((".role", "must be write, read or metrics")),
        };
        let name = match self.name.as_deref().map(str::trim) {
            Some(name) if name.is_empty() || name.len() > 100 || name.contains(char::is_control) => {
                return Err((".name", "takes 1 to 100 bytes, with no control characters"));
            }
            Some(name) => name.into(),
            None => format!("keys[{index}]").into(),
        };
        Ok(Key { digest, tenant: tenant.clone(), name, role })
    }
}

/// Only an error's `message` is used, because its `Display` quotes the whole line.
fn parse(source: &str) -> Result<FileFields, FileFault> {
    let document = toml::Deserializer::parse(source).map_err(|error| {
        FileFault::new(source, error.span().unwrap_or_default(), "", format!("this is not TOML: {}", error.message()))
    })?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let path = error.path().to_string().replace(".$__serde_spanned_private_value", "");
        let (field, message) = reword(&path, error.inner().message());
        FileFault::new(source, error.inner().span().unwrap_or_default(), field, message)
    })
}

/// Takes out of serde's message the value that it quotes.
fn reword(path: &str, message: &str) -> (String, String) {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, "something else"));
    if let Some(name) = found.strip_prefix("unknown field `") {
        // Someone may have written a key where a field's name belongs.
        let name = name.trim_end_matches('`');
        let looks_like_field = name.len() <= 24 && name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
        let shown = if looks_like_field { name } else { "…" };
        let parent = path.strip_suffix(name).unwrap_or_default();
        return (format!("{parent}{shown}"), format!("is not a field here; expected {expected}"));
    }
    let expected = match expected {
        _ if path.ends_with(".max_stored_bytes") => "a size, such as \"20GiB\"",
        "u32" => "a whole number, not negative",
        "a sequence" => "a list",
        "a map" => "a table",
        other => other,
    };
    (path.to_owned(), format!("must be {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "s3cret-k3y";

    fn read_keys(source: &str) -> Result<Keys, String> {
        let mut keys = Keys::default();
        let common = AddressRule { local: false, allowed: Vec::new() };
        read(&source.replace("KEY", SECRET), &mut keys, &common).map_err(|fault| fault.to_string())?;
        Ok(keys)
    }

    #[test]
    fn a_fault_names_its_line_and_field_and_never_a_key() {
        for (body, expected) in [
            ("keys = [{ key = KEY }]", "line 2: this is not TOML"),
            ("keys = [{ key = \"KEY }]", "line 2: this is not TOML"),
            ("keys = [\"KEY\"]", "line 2: tenants.a.keys[0]: must be a table"),
            ("keys = \"KEY\"", "line 2: tenants.a.keys: must be a list"),
            ("keys = [{ KEY = \"read\" }]", "line 2: tenants.a.keys[0].…: is not a field here"),
            ("\nmax_activ_jobs = 1", "line 3: tenants.a.max_activ_jobs: is not a field here; expected one of `max_"),
            ("max_active_jobs = \"KEY\"", "line 2: tenants.a.max_active_jobs: must be a whole number"),
            ("max_stored_bytes = \"KEY\"", "line 2: tenants.a.max_stored_bytes: must be a size"),
            ("max_stored_bytes = -1", "line 2: tenants.a.max_stored_bytes: must be a size"),
            ("max_active_jobs = -1", "line 2: tenants.a.max_active_jobs: must be a whole number"),
            ("allow_network = [\"KEY\"]", "line 2: tenants.a.allow_network[0]: must be a network"),
            ("keys = [{ key = \"k\", role = \"KEY\" }]", "line 2: tenants.a.keys[0].role: must be write, read or"),
            ("keys = [\n{ sha256 = \"KEY\" }]", "line 3: tenants.a.keys[0].sha256: must be 64"),
            ("keys = [{ key = \"KEY KEY\" }]", "line 2: tenants.a.keys[0].key: must be ASCII"),
            ("keys = [{ name = \"n\" }]", "line 2: tenants.a.keys[0]: needs either"),
            ("[tenants.\"b/c\"]", "line 2: tenants.NAME: must be a name"),
            (
                "keys = [{ key = \"KEY\" }]\n[tenants.b]\nkeys = [{ key = \"KEY\" }]",
                "line 4: tenants.b.keys[0]: has the key of another tenant, `a`",
            ),
            (
                "keys = [{ key = \"KEY\" }, { key = \"KEY\", role = \"read\" }]",
                "line 2: tenants.a.keys[1]: has the same key as `keys[0]`",
            ),
        ] {
            let said = read_keys(&format!("[tenants.a]\n{body}")).err().unwrap_or_default();
            assert!(said.starts_with(expected) && !said.contains(SECRET), "{body}: {said}");
        }
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let digest = hex::encode_upper(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, SECRET.as_bytes()));
        for source in [
            "[tenants.a]\nkeys = [{ name = \"n\", key = \"KEY\", role = \"read\" }]",
            "\u{feff}[tenants.a]\r\nkeys = [\r\n  { name = \"n\", key = \" KEY \", role = \"Read\" },\r\n]\r\n",
            &format!("[[tenants.a.keys]]\nname = \"n\"\nsha256 = \"{digest}\"\nrole = \"read\""),
        ] {
            let keys = read_keys(source).unwrap();
            let key = keys.get(&KeyDigest::of(SECRET).unwrap()).unwrap();
            assert_eq!((&*key.tenant, &*key.name, key.role), ("a", "n", Role::Read));
        }
    }
}
