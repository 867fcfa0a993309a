//! Which secret keys a database needs.
//!
//! The table `key_check` has a row for each key that may have sealed something, sealed with that key. A node starts
//! only if it can open every row, so it never meets a job that it cannot read. Each row holds the key of the digests
//! by which labels and idempotency keys are found. Digests cannot be made again, so that key outlives the secret keys.

use std::io::Write;
use std::path::Path;

use super::seal::{Cipher, Sealer, SecretKey};
use crate::store::db::sql::{Tx, params};
use crate::store::{OpenError, Result};

/// What the first release wrote in its row. It derived the digests' key from the secret key.
const FIRST_RELEASE_CHECK: &str = "polld";

/// The keys that the operator gave.
#[derive(Default)]
pub struct SecretKeys {
    /// Seals from now on. On SQLite it may be left to the key file.
    pub current: Option<SecretKey>,
    /// These only open.
    pub old: Vec<SecretKey>,
}

pub struct Keyring {
    pub sealer: Sealer,
    /// The rows of the old keys, as they were read.
    pub old_rows: Vec<Vec<u8>>,
    current_row: Option<Vec<u8>>,
    digest_key: SecretKey,
}

impl Keyring {
    /// `file` is where a SQLite database keeps its key if none is given.
    pub async fn unlock(tx: &mut Tx<'_>, given: &SecretKeys, file: Option<&Path>) -> Result<Keyring, OpenError> {
        let rows = tx.query::<Vec<u8>>("SELECT sealed FROM key_check", &[]).await?;
        let current = match (given.current.clone(), file) {
            (Some(key), _) => key,
            (None, Some(file)) if file.exists() => read_key(file)?,
            (None, Some(file)) if rows.is_empty() => write_key(file)?,
            (None, file) => {
                return Err(OpenError(format!(
                    "this database was sealed with a secret key, but {} is missing; restore it, or give --secret-key",
                    file.unwrap_or(Path::new("its file")).display()
                )));
            }
        };
        let is_in_rotation = rows.len() > 1;
        let mut digest_key = SecretKey::generate();
        let mut current_row = None;
        let mut old_rows = Vec::new();
        for row in rows {
            if let Some(held) = digest_key_in(&row, &current) {
                digest_key = held;
                current_row = Some(row);
            } else {
                let held = given.old.iter().find_map(|key| digest_key_in(&row, key));
                digest_key = held.ok_or_else(|| missing_key(is_in_rotation))?;
                old_rows.push(row);
            }
        }
        let sealer = Sealer::new(Cipher::new(&current), given.old.iter().map(Cipher::new).collect(), &digest_key);
        Ok(Keyring { sealer, old_rows, current_row, digest_key })
    }

    /// Notes that the current key is about to seal things. Its row is written anew even if it is there, so that a
    /// `polld rekey` that is under way does not retire the key.
    pub async fn record_use(&self, tx: &mut Tx<'_>) -> Result<()> {
        if let Some(row) = &self.current_row {
            tx.execute("DELETE FROM key_check WHERE sealed = $1", &params![row]).await?;
        }
        let row = self.sealer.seal(&self.digest_key.expose());
        tx.execute("INSERT INTO key_check (sealed) VALUES ($1)", &params![&row]).await.map(drop)
    }
}

fn digest_key_in(row: &[u8], key: &SecretKey) -> Option<SecretKey> {
    let text: String = serde_json::from_slice(&Cipher::new(key).open(row.to_vec())?).ok()?;
    if text == FIRST_RELEASE_CHECK { Some(key.derive("digest")) } else { SecretKey::parse(&text) }
}

fn missing_key(is_in_rotation: bool) -> OpenError {
    OpenError(match is_in_rotation {
        true => "this database has values under a secret key that was not given; give the one as --secret-key and the \
                 other as --old-secret-key, until `polld rekey` has finished"
            .into(),
        false => "the secret key is not the one that this database is sealed with; give that one, as --secret-key or, \
                  to replace it, as --old-secret-key"
            .into(),
    })
}

fn read_key(file: &Path) -> Result<SecretKey, OpenError> {
    let cannot = |why: String| OpenError(format!("cannot read the secret key in {}: {why}", file.display()));
    let text = std::fs::read_to_string(file).map_err(|error| cannot(error.to_string()))?;
    SecretKey::parse(&text).ok_or_else(|| cannot("it is not 64 hexadecimal digits".into()))
}

/// The key is on disk, whole, before anything is sealed with it.
fn write_key(file: &Path) -> Result<SecretKey, OpenError> {
    let (key, folder) = (SecretKey::generate(), file.parent().unwrap_or(Path::new(".")));
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{}", key.expose())?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
    };
    write().map_err(|error| OpenError(format!("cannot write the secret key to {}: {error}", file.display())))?;
    Ok(key)
}
