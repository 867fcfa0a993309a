//! Job ids: version 7 UUIDs whose leading bits double as the database key.

use std::fmt;

use rand::{Rng, RngExt};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::time::Time;

const COUNTER_BITS: u32 = 20;
const SALT_BITS: u32 = 54;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobId {
    /// The millisecond of creation, then a counter: keys sort by age.
    pub key: i64,
    /// Random, so that an id cannot be guessed from its neighbour's.
    pub salt: i64,
}

impl JobId {
    /// The counter starts each millisecond at random, which keeps nodes out of each other's way.
    pub fn after(previous_key: i64, now: Time, rng: &mut impl Rng) -> JobId {
        let floor = now.unix_millis() << COUNTER_BITS;
        let key = if previous_key >= floor { previous_key + 1 } else { floor + rng.random_range(0..1 << 19) };
        JobId { key, salt: rng.random_range(0..1 << SALT_BITS) }
    }

    /// The least key of a job whose `created_at` is later than `moment`.
    pub fn first_key_after(moment: Time) -> i64 {
        (moment.unix_millis() + 1).max(0).saturating_mul(1 << COUNTER_BITS)
    }

    /// The least key of a job whose `created_at` is not earlier than `moment`.
    pub fn first_key_from(moment: Time) -> i64 {
        JobId::first_key_after(Time(moment.0 - 1))
    }

    /// Another id of the same form for each `number` above 0. It names no job.
    pub fn variant(self, number: u32) -> JobId {
        JobId { salt: self.salt ^ i64::from(number), ..self }
    }

    pub fn created_at(self) -> Time {
        Time((self.key >> COUNTER_BITS) * 1000)
    }

    pub fn parse(text: &str) -> Option<JobId> {
        let uuid = Uuid::try_parse(text.trim()).ok()?;
        let (high, low) = uuid.as_u64_pair();
        let key = (high >> 16) << COUNTER_BITS | (high & 0xfff) << 8 | (low >> SALT_BITS) & 0xff;
        let id = JobId { key: i64::try_from(key).ok()?, salt: (low & ((1 << SALT_BITS) - 1)) as i64 };
        (id.uuid() == uuid).then_some(id)
    }

    pub fn uuid(self) -> Uuid {
        let (key, salt) = (self.key as u64, self.salt as u64);
        let high = (key >> COUNTER_BITS) << 16 | 0x7000 | (key >> 8) & 0xfff;
        Uuid::from_u64_pair(high, 1 << 63 | (key & 0xff) << SALT_BITS | salt)
    }
}

/// The last twelve digits of an id, which are the low bits of its salt.
#[derive(Clone, Copy)]
pub struct ShortId(pub i64);

impl ShortId {
    pub const SALT_MASK: i64 = (1 << 48) - 1;

    pub fn parse(text: &str) -> Option<ShortId> {
        let is_whole = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        i64::from_str_radix(text, 16).ok().filter(|_| is_whole).map(ShortId)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uuid().fmt(f)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The commands name folders after the ids that a server sends, so nothing else may pass for one.
impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JobId, D::Error> {
        JobId::parse(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("a job's id is not one"))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn ids_are_ordered_version_7_uuids_that_read_back() {
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        let mut previous = JobId::default();
        for n in 0..3000 {
            let now = Time(1_800_000_000_000_000 + n / 1000 * 1000);
            let id = JobId::after(previous.key, now, &mut rng);
            assert!(id.key > previous.key && id.to_string() > previous.to_string());
            assert_eq!((id.uuid().get_version_num(), id.created_at()), (7, now));
            assert_eq!(JobId::parse(&id.to_string().to_uppercase()), Some(id));
            assert!(id.key < JobId::first_key_after(now) && id.key >= JobId::first_key_after(now.plus(-0.001)));
            assert!(id.key >= JobId::first_key_from(now) && id.key < JobId::first_key_from(Time(now.0 + 1)));
            previous = id;
        }
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "42", "ffffffff-ffff-7fff-bfff-ffffffffffff", "01900000-0000-4000-8000-000000000000"] {
            assert_eq!(JobId::parse(text), None, "{text}");
        }
    }
}
