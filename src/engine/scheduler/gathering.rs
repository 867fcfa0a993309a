//! The polls of one lane that wait for others to share a request with.
//!
//! A gathering asks for a turn once a job has waited long enough, or a request would be full. Who goes is settled only
//! when the turn comes, so the longer a lane's pace makes it wait, the fuller its requests are.

use std::collections::{BTreeMap, HashSet};
use std::mem;

use super::messages::ClaimedRow;
use crate::base::time::Time;
use crate::domain::upstream::Sharing;

pub type SharingKey = [u8; 32];

pub struct Member<Item> {
    pub row: ClaimedRow,
    pub item: Item,
    pub sharing: Sharing,
}

struct Gathering<Item> {
    /// The earliest due first.
    members: Vec<Member<Item>>,
    /// How many turns it has in its lane's backlog.
    turns: usize,
}

impl<Item> Gathering<Item> {
    fn max(&self) -> usize {
        self.members.first().map_or(1, |member| member.sharing.max)
    }

    fn due_count(&self, now: Time) -> usize {
        self.members.partition_point(|member| member.row.due <= now)
    }

    fn requests_wanted(&self, now: Time) -> usize {
        let count = |time: fn(&Sharing) -> Time| self.members.iter().filter(|one| time(&one.sharing) <= now).count();
        let full = (count(|sharing| sharing.earliest) / self.max()).min(self.due_count(now).div_ceil(self.max()));
        full.max(count(|sharing| sharing.latest).div_ceil(self.max()))
    }

    /// When it may next want another request.
    fn next_change(&self, now: Time) -> Option<Time> {
        let may_fill = self.members.len() >= self.max();
        let next_due = self.members.get(self.due_count(now)).filter(|_| may_fill).map(|member| member.row.due);
        self.members.iter().map(|member| member.sharing.latest).filter(|latest| *latest > now).chain(next_due).min()
    }
}

pub struct Gatherings<Item> {
    by_key: BTreeMap<SharingKey, Gathering<Item>>,
    /// The rows of which a worker is finding out with whom they may share.
    pub preparing: HashSet<i64>,
}

impl<Item> Gatherings<Item> {
    pub fn new() -> Self {
        Gatherings { by_key: BTreeMap::new(), preparing: HashSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// How many rows are due, and how many are not yet. Those that are being prepared may be, and count as due.
    pub fn due_and_early(&self, now: Time) -> (usize, usize) {
        let due: usize = self.by_key.values().map(|gathering| gathering.due_count(now)).sum();
        let all: usize = self.by_key.values().map(|gathering| gathering.members.len()).sum();
        (due + self.preparing.len(), all - due)
    }

    pub fn add(&mut self, member: Member<Item>) {
        let new = || Gathering { members: Vec::new(), turns: 0 };
        let members = &mut self.by_key.entry(member.sharing.key).or_insert_with(new).members;
        members.insert(members.partition_point(|other| other.row.due <= member.row.due), member);
    }

    pub fn remove_if(&mut self, leaves: impl Fn(&ClaimedRow) -> bool) -> Vec<ClaimedRow> {
        let mut removed = Vec::new();
        self.by_key.retain(|_, gathering| {
            removed.extend(gathering.members.extract_if(.., |member| leaves(&member.row)).map(|member| member.row));
            !gathering.members.is_empty() || gathering.turns > 0
        });
        removed
    }

    /// For a lane whose backlog has been emptied of their turns.
    pub fn take_all(&mut self) -> impl Iterator<Item = ClaimedRow> {
        mem::take(&mut self.by_key).into_values().flat_map(|gathering| gathering.members).map(|member| member.row)
    }

    /// A key for each further turn that a gathering wants.
    pub fn ask_for_turns(&mut self, now: Time) -> Vec<SharingKey> {
        let mut keys = Vec::new();
        for (key, gathering) in &mut self.by_key {
            let more = gathering.requests_wanted(now).saturating_sub(gathering.turns);
            gathering.turns += more;
            keys.extend(std::iter::repeat_n(*key, more));
        }
        keys
    }

    pub fn next_change(&self, now: Time) -> Option<Time> {
        self.by_key.values().filter_map(|gathering| gathering.next_change(now)).min()
    }

    pub fn wants_turn(&self, key: &SharingKey, now: Time) -> bool {
        self.by_key.get(key).is_some_and(|gathering| gathering.requests_wanted(now) > 0)
    }

    pub fn drop_turn(&mut self, key: &SharingKey) {
        if let Some(gathering) = self.by_key.get_mut(key) {
            gathering.turns -= 1;
            if gathering.turns == 0 && gathering.members.is_empty() {
                self.by_key.remove(key);
            }
        }
    }

    /// Uses a turn, and gives the jobs of its request: at least one, if the gathering wants the turn.
    pub fn take_turn(&mut self, key: &SharingKey, now: Time) -> Vec<Member<Item>> {
        let Some(gathering) = self.by_key.get_mut(key) else { return Vec::new() };
        let (mut count, mut url_bytes) = (0, 0);
        let goes = |member: &mut Member<Item>| {
            let sharing = &member.sharing;
            let fits = count == 0 || (count < sharing.max && url_bytes + sharing.url_bytes <= sharing.url_room);
            let goes = fits && sharing.earliest <= now;
            if goes {
                count += 1;
                url_bytes += sharing.url_bytes;
            }
            goes
        };
        let taken = gathering.members.extract_if(.., goes).collect();
        self.drop_turn(key);
        taken
    }
}
