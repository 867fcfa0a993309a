//! The one rule by which a node shares whatever is scarce, be it request slots or bytes of memory.
//!
//! A tenant takes more only while it holds less than remains free, and a lane only while it holds less than remains to
//! its tenant. So each leaves about as much as it took, and whoever is slow or crowded cannot shut out the others. The
//! last eighth is kept for lanes that hold next to nothing.

use std::collections::HashMap;

/// Counts how much of one resource is in use. Whoever asks on behalf of a lane knows what that lane holds.
pub struct FairShares {
    total: usize,
    used: usize,
    /// `None` where only one tenant can exist, which then has no one to leave room for.
    by_tenant: Option<HashMap<String, usize>>,
}

impl FairShares {
    pub fn new(total: usize, has_several_tenants: bool) -> FairShares {
        FairShares { total, used: 0, by_tenant: has_several_tenants.then(HashMap::new) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// How far a lane is from its limit: zero if it must wait. The limit falls as the lane takes more, so it is reached
    /// once the lane has taken about half of this.
    pub fn headroom(&self, tenant: &str, held_by_lane: usize) -> usize {
        let free = self.total.saturating_sub(self.used);
        let (most_for_tenant, left_to_tenant) = match &self.by_tenant {
            Some(by_tenant) => {
                let held_by_tenant = by_tenant.get(tenant).copied().unwrap_or(0);
                (self.total / 2, free.saturating_sub(held_by_tenant).div_ceil(2))
            }
            None => (self.total, free),
        };
        let holds_next_to_nothing = held_by_lane <= most_for_tenant / 128;
        let kept_for_others = if holds_next_to_nothing { 0 } else { most_for_tenant / 8 };
        left_to_tenant.saturating_sub(held_by_lane + kept_for_others)
    }

    /// Counts the amount whether or not there was headroom for it.
    pub fn take(&mut self, tenant: &str, amount: usize) {
        self.used += amount;
        if let Some(by_tenant) = &mut self.by_tenant {
            match by_tenant.get_mut(tenant) {
                Some(held) => *held += amount,
                None => drop(by_tenant.insert(tenant.to_owned(), amount)),
            }
        }
    }

    pub fn give_back(&mut self, tenant: &str, amount: usize) {
        self.used -= amount;
        if let Some(held) = self.by_tenant.as_mut().and_then(|by_tenant| by_tenant.get_mut(tenant)) {
            *held -= amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An upstream that hangs takes all the slots that it may.
    fn fill(slots: &mut FairShares, tenant: &str) -> usize {
        let mut held = 0;
        while held < 256 && slots.headroom(tenant, held) > 0 {
            slots.take(tenant, 1);
            held += 1;
        }
        held
    }

    #[test]
    fn a_lone_upstream_gets_its_default_and_twenty_that_hang_leave_room() {
        let mut slots = FairShares::new(1024, false);
        assert_eq!(fill(&mut slots, "a"), 256);
        (1..20).for_each(|_| assert!(fill(&mut slots, "a") >= 8));
        assert!(fill(&mut slots, "a") >= 4 && slots.used() < 1024);
    }

    #[test]
    fn no_number_of_upstreams_gives_a_tenant_more_than_half() {
        for total in [2, 3, 32, 1024] {
            let mut slots = FairShares::new(total, true);
            while fill(&mut slots, "greedy") > 0 {}
            assert_eq!(slots.used(), total.div_ceil(2));
            assert!(slots.headroom("other", 0) > 0);
            slots.give_back("greedy", 1);
            assert!(slots.headroom("greedy", 0) > 0);
        }
    }

    #[test]
    fn an_overdrawn_resource_has_no_headroom() {
        let mut bytes = FairShares::new(1000, false);
        bytes.take("a", 1500);
        assert_eq!(bytes.headroom("a", 0), 0);
    }
}
