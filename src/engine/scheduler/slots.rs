//! Shares a node's slots, so that whoever is slow or crowded leaves room for the others.

use std::collections::HashMap;

pub struct Slots {
    total: usize,
    used: usize,
    /// `None` where only one tenant can exist, which then has no one to leave room for.
    by_tenant: Option<HashMap<String, usize>>,
}

impl Slots {
    pub fn new(total: usize, has_several_tenants: bool) -> Slots {
        Slots { total, used: 0, by_tenant: has_several_tenants.then(HashMap::new) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// A tenant starts a request only while it holds fewer slots than remain free, and an upstream only while it holds
    /// fewer than remain to its tenant. The last eighth is kept for upstreams that hold next to none.
    pub fn has_room(&self, tenant: &str, held_by_lane: usize) -> bool {
        let free = self.total - self.used;
        let (share, left) = match &self.by_tenant {
            Some(by_tenant) => (self.total / 2, free.saturating_sub(*by_tenant.get(tenant).unwrap_or(&0)).div_ceil(2)),
            None => (self.total, free),
        };
        let reserve = if held_by_lane <= share / 128 { 0 } else { share / 8 };
        held_by_lane + reserve < left
    }

    pub fn take(&mut self, tenant: &str) {
        self.used += 1;
        if let Some(by_tenant) = &mut self.by_tenant {
            match by_tenant.get_mut(tenant) {
                Some(held) => *held += 1,
                None => drop(by_tenant.insert(tenant.to_owned(), 1)),
            }
        }
    }

    pub fn give_back(&mut self, tenant: &str) {
        self.used -= 1;
        if let Some(held) = self.by_tenant.as_mut().and_then(|by_tenant| by_tenant.get_mut(tenant)) {
            *held -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An upstream that hangs takes all that it may.
    fn fill(slots: &mut Slots, tenant: &str) -> usize {
        let mut held = 0;
        while held < 256 && slots.has_room(tenant, held) {
            slots.take(tenant);
            held += 1;
        }
        held
    }

    #[test]
    fn a_lone_upstream_gets_its_default_and_twenty_that_hang_leave_room() {
        let mut slots = Slots::new(1024, false);
        assert_eq!(fill(&mut slots, "a"), 256);
        (1..20).for_each(|_| assert!(fill(&mut slots, "a") >= 8));
        assert!(fill(&mut slots, "a") >= 4 && slots.used() < 1024);
    }

    #[test]
    fn no_number_of_upstreams_gives_a_tenant_more_than_half() {
        for total in [2, 3, 32, 1024] {
            let mut slots = Slots::new(total, true);
            while fill(&mut slots, "greedy") > 0 {}
            assert_eq!(slots.used(), total.div_ceil(2));
            assert!(slots.has_room("other", 0));
            slots.give_back("greedy");
            assert!(slots.has_room("greedy", 0));
        }
    }
}
