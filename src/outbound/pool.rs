//! Keeps connections for reuse, but only for a while and only so many.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// Without this, a busy connection would never follow its name to a new address.
const MAX_AGE: Duration = Duration::from_secs(60);
/// Under the 60 s after which many load balancers drop an idle connection without a word.
const MAX_IDLE_TIME: Duration = Duration::from_secs(45);

pub trait Reusable {
    fn opened_at(&self) -> Instant;
    /// False while the last reply is still on its way.
    fn is_ready(&self) -> bool;
    fn is_closed(&self) -> bool;
}

pub struct IdlePool<Route, Connection> {
    max_idle: usize,
    idle_count: usize,
    /// Each route's connections are in the order that they came back.
    by_route: HashMap<Route, VecDeque<Idle<Connection>>>,
}

struct Idle<Connection> {
    connection: Connection,
    since: Instant,
}

impl<Connection: Reusable> Idle<Connection> {
    fn is_spent(&self, now: Instant) -> bool {
        now >= self.since + MAX_IDLE_TIME || now >= self.connection.opened_at() + MAX_AGE || self.connection.is_closed()
    }
}

impl<Route: Eq + Hash, Connection: Reusable> IdlePool<Route, Connection> {
    pub fn new(max_idle: usize) -> Self {
        IdlePool { max_idle, idle_count: 0, by_route: HashMap::new() }
    }

    /// The route's most recently used connection, so that those which are not needed run out of time.
    pub fn take(&mut self, route: &Route, now: Instant) -> Option<Connection> {
        let idle = self.by_route.get_mut(route)?;
        loop {
            let latest = idle.iter().rposition(|one| one.connection.is_ready() || one.is_spent(now))?;
            let taken = idle.remove(latest)?;
            self.idle_count -= 1;
            if !taken.is_spent(now) {
                return Some(taken.connection);
            }
        }
    }

    /// Past the limit, the connection that has been idle longest is closed.
    pub fn put_back(&mut self, route: Route, connection: Connection, now: Instant) {
        self.by_route.entry(route).or_default().push_back(Idle { connection, since: now });
        self.idle_count += 1;
        if self.idle_count > self.max_idle {
            let lists = self.by_route.values_mut().filter(|idle| !idle.is_empty());
            lists.min_by_key(|idle| idle[0].since).and_then(VecDeque::pop_front);
            self.idle_count -= 1;
        }
    }

    pub fn close_spent(&mut self, now: Instant) {
        self.by_route.retain(|_, idle| {
            idle.retain(|one| !one.is_spent(now));
            !idle.is_empty()
        });
        self.idle_count = self.by_route.values().map(VecDeque::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);

    fn at(second: u64) -> Instant {
        *START + Duration::from_secs(second)
    }

    /// A connection that was opened in that second.
    #[derive(Debug, PartialEq)]
    enum Fake {
        Ready(u64),
        Busy(u64),
        Closed(u64),
    }
    use Fake::*;

    impl Reusable for Fake {
        fn opened_at(&self) -> Instant {
            let (Ready(second) | Busy(second) | Closed(second)) = self;
            at(*second)
        }

        fn is_ready(&self) -> bool {
            matches!(self, Ready(_))
        }

        fn is_closed(&self) -> bool {
            matches!(self, Closed(_))
        }
    }

    #[test]
    fn a_connection_is_reused_until_it_is_old_or_has_long_been_idle() {
        for (put_back, taken, is_reused) in [(0, 44, true), (0, 45, false), (58, 59, true), (59, 60, false)] {
            let mut pool = IdlePool::new(10);
            pool.put_back('a', Ready(0), at(put_back));
            pool.put_back('b', Ready(0), at(put_back));
            assert_eq!(pool.take(&'a', at(taken)).is_some(), is_reused, "{put_back} {taken}");
            pool.close_spent(at(taken));
            assert_eq!((pool.idle_count, pool.by_route.len()), (is_reused.into(), is_reused.into()));
        }
    }

    #[test]
    fn the_latest_ready_connection_is_taken() {
        let mut pool = IdlePool::new(10);
        [Ready(0), Ready(1), Busy(2), Closed(3)].into_iter().for_each(|one| pool.put_back('a', one, at(3)));
        assert_eq!([(); 3].map(|()| pool.take(&'a', at(4))), [Some(Ready(1)), Some(Ready(0)), None]);
        assert_eq!(pool.idle_count, 1);
    }

    #[test]
    fn past_the_limit_the_longest_idle_connection_is_closed() {
        let mut pool = IdlePool::new(2);
        (0..).zip("abc".chars()).for_each(|(second, route)| pool.put_back(route, Ready(second), at(second)));
        assert_eq!(['a', 'b', 'c'].map(|route| pool.take(&route, at(4))), [None, Some(Ready(1)), Some(Ready(2))]);
    }
}
