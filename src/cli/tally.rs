//! Equal messages, gathered so that each is printed once with a count.

use indexmap::IndexMap;
use indicatif::HumanCount;

/// Bounds the memory when every message is different.
const MOST_MESSAGES: usize = 1000;
const LOCATIONS_SHOWN: usize = 3;

#[derive(Default)]
pub struct MessageTally {
    messages: IndexMap<String, Occurrences>,
    total: u64,
}

#[derive(Default)]
struct Occurrences {
    first_locations: Vec<String>,
    count: u64,
}

impl MessageTally {
    /// `location` is such as "line 3". False if the message has come before.
    pub fn add(&mut self, location: impl Into<String>, message: &str) -> bool {
        self.total += 1;
        if self.messages.len() >= MOST_MESSAGES && !self.messages.contains_key(message) {
            return true;
        }
        let seen = self.messages.entry(message.to_owned()).or_default();
        seen.count += 1;
        if seen.first_locations.len() < LOCATIONS_SHOWN {
            seen.first_locations.push(location.into());
        }
        seen.count == 1
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn distinct(&self) -> usize {
        self.messages.len()
    }

    /// The `most` commonest messages after their locations, and then a count of the rest.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let mut commonest: Vec<_> = self.messages.iter().collect();
        commonest.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.count));
        commonest.truncate(most);
        let line = |(message, seen): &(&String, &Occurrences)| {
            let locations = seen.first_locations.join(", ");
            match seen.count - seen.first_locations.len() as u64 {
                0 => format!("{locations}: {message}"),
                more => {
                    format!("{locations} and {} more ({} in all): {message}", HumanCount(more), HumanCount(seen.count))
                }
            }
        };
        let rest = self.total - commonest.iter().map(|(_, seen)| seen.count).sum::<u64>();
        let rest = (rest > 0).then(|| format!("{} more, for other reasons", HumanCount(rest)));
        commonest.iter().map(line).chain(rest).collect()
    }

    /// The messages that came more than once, each after its count.
    pub fn repeats(&self) -> impl Iterator<Item = String> {
        let repeated = self.messages.iter().filter(|(_, seen)| seen.count > 1);
        repeated.map(|(message, seen)| format!("{} times: {message}", HumanCount(seen.count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_come_first_and_the_rest_are_counted() {
        let mut tally = MessageTally::default();
        for (line, message) in (1..).zip(["rare", "usual", "usual", "odd", "usual", "usual", "usual"]) {
            tally.add(format!("line {line}"), message);
        }
        let usual = "line 2, line 3, line 5 and 2 more (5 in all): usual";
        assert_eq!(tally.lines(2), [usual, "line 1: rare", "1 more, for other reasons"]);
        assert_eq!(tally.repeats().collect::<Vec<_>>(), ["5 times: usual"]);
    }
}
