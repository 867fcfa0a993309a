//! Digests of a download, which can be put aside with it and taken up again.

use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::digest::common::hazmat::{SerializableState, SerializedState};
use sha2::{Digest, Sha256};

use crate::formats::reply::Digests;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "HashStates", try_from = "HashStates")]
pub struct Hasher {
    sha256: Sha256,
    /// It is slower than a fast disk, so it is made only for a job that reads it.
    md5: Option<Md5>,
}

/// The hashes' inner states, in hexadecimal.
#[derive(Serialize, Deserialize)]
struct HashStates {
    sha256: String,
    md5: Option<String>,
}

impl Hasher {
    pub fn new(with_md5: bool) -> Hasher {
        Hasher { sha256: Sha256::new(), md5: with_md5.then(Md5::new) }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.sha256.update(bytes);
        self.md5.iter_mut().for_each(|md5| md5.update(bytes));
    }

    pub fn finish(self, size: u64) -> Digests {
        Digests { size, sha256: self.sha256.finalize().into(), md5: self.md5.map(|md5| md5.finalize().into()) }
    }
}

impl From<Hasher> for HashStates {
    fn from(Hasher { sha256, md5 }: Hasher) -> HashStates {
        HashStates { sha256: hex::encode(sha256.serialize()), md5: md5.map(|md5| hex::encode(md5.serialize())) }
    }
}

impl TryFrom<HashStates> for Hasher {
    type Error = &'static str;

    fn try_from(HashStates { sha256, md5 }: HashStates) -> Result<Hasher, Self::Error> {
        Ok(Hasher { sha256: restore(&sha256)?, md5: md5.as_deref().map(restore).transpose()? })
    }
}

fn restore<T: SerializableState>(digits: &str) -> Result<T, &'static str> {
    let mut state = SerializedState::<T>::default();
    hex::decode_to_slice(digits, &mut state).ok().and_then(|()| T::deserialize(&state).ok()).ok_or("a damaged hash")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The states are stored, and their layout is the hash crates' own. An upgrade that changes it fails here.
    #[test]
    fn a_stored_state_goes_on_to_the_published_digests() {
        let saved = |state: &str| format!("{state}{}026162{}", "00".repeat(8), "00".repeat(61));
        let sha256 = saved("67e6096a85ae67bb72f36e3c3af54fa57f520e518c68059babd9831f19cde05b");
        let md5 = saved("0123456789abcdeffedcba9876543210");
        let stored = serde_json::json!({"sha256": sha256, "md5": md5});
        let mut begun = Hasher::new(true);
        begun.update(b"ab");
        assert_eq!(serde_json::to_value(begun).unwrap(), stored);
        let mut hasher: Hasher = serde_json::from_value(stored).unwrap();
        hasher.update(b"c");
        let Digests { sha256, md5, .. } = hasher.finish(3);
        assert_eq!(hex::encode(sha256), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(hex::encode(md5.unwrap()), "900150983cd24fb0d6963f7d28e17f72");
    }
}
