//! What all nodes share about a `login` credential: its one session, and how often its sign-in has been refused.

use super::stored::Refusals;
use super::{RenewalStep, StoredCredential, Token, TokenFailure};
use crate::base::time::Time;

/// A server may refuse a good password for trouble of its own, so a refusal is tried again after each of these seconds.
/// They are few, since accounts are often locked after five.
const WAITS_AFTER_REFUSAL: [f64; 2] = [1.0, 2.0];
/// After those, jobs fail without a sign-in for this many seconds, and for twice as long after each further refusal.
const FIRST_HOLD: f64 = 15.0 * 60.0;
const LONGEST_HOLD: f64 = 24.0 * 3600.0;

impl Refusals {
    fn after(earlier: usize, message: &str, now: Time) -> Refusals {
        let hold = || (FIRST_HOLD * ((earlier - WAITS_AFTER_REFUSAL.len()) as f64).exp2()).min(LONGEST_HOLD);
        let wait = WAITS_AFTER_REFUSAL.get(earlier).copied().unwrap_or_else(hold);
        Refusals { in_a_row: earlier + 1, next_try: now.plus(wait), message: message.to_owned() }
    }

    fn step(&self) -> RenewalStep<()> {
        if self.in_a_row <= WAITS_AFTER_REFUSAL.len() {
            return RenewalStep::Pause;
        }
        RenewalStep::Refused(format!(
            "{}; so that the account is not locked, this credential signs in no sooner than {}; to go on now, store a \
             changed one (or delete it and store it again), then resume",
            self.message, self.next_try
        ))
    }
}

impl StoredCredential {
    pub(super) fn signs_in_as(&self, other: &StoredCredential) -> bool {
        self.login == other.login && self.jwt == other.jwt
    }

    /// `held` is the credential as the node knows it. The other arguments are those of `begin_refresh`.
    pub fn begin_sign_in(
        &mut self,
        held: &StoredCredential,
        old: Option<&Token>,
        holder: u64,
        now: Time,
        dead_holder: Option<u64>,
    ) -> RenewalStep<()> {
        if !self.signs_in_as(held) {
            return RenewalStep::Replaced;
        }
        let state = self.session.get_or_insert_default();
        if let Some(token) = state.token.as_ref().filter(|token| Some(*token) != old && now < token.renew_at) {
            return RenewalStep::Use(token.clone());
        }
        if let Some(refusals) = state.refusals.as_ref().filter(|refusals| now < refusals.next_try) {
            return refusals.step();
        }
        if let Some(other) = state.holder.filter(|other| *other != holder && Some(*other) != dead_holder) {
            return RenewalStep::Wait(other);
        }
        state.holder = Some(holder);
        RenewalStep::Send(())
    }

    /// Keeps what came of a sign-in, and frees the lock.
    pub fn finish_sign_in(
        &mut self,
        held: &StoredCredential,
        holder: u64,
        outcome: &Result<Token, TokenFailure>,
        now: Time,
    ) {
        if !self.signs_in_as(held) {
            return;
        }
        let state = self.session.get_or_insert_default();
        state.holder.take_if(|other| *other == holder);
        match outcome {
            Ok(token) => (state.token, state.refusals) = (Some(token.clone()), None),
            Err(failure) if failure.is_refusal => {
                let earlier = state.refusals.as_ref().map_or(0, |refusals| refusals.in_a_row);
                state.refusals = Some(Refusals::after(earlier, failure.fault.message(), now));
            }
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn credential(password: &str) -> StoredCredential {
        let login = json!({
            "method": "POST", "url": "https://bi.test", "body": {"text": password},
            "token": "text", "header": "x-session", "value": "{{ token }}",
        });
        serde_json::from_value(json!({"origins": [], "login": login})).unwrap()
    }

    #[test]
    fn a_wrong_password_is_sent_ever_less_often_however_many_ask_or_store_it() {
        let (mut stored, held) = (credential("wrong"), credential("wrong"));
        let mut sent_at = Vec::new();
        for second in 0..8000 {
            let now = Time(0).plus(second as f64);
            stored.replace_with(held.clone());
            if stored.begin_sign_in(&held, None, second, now, None) == RenewalStep::Send(()) {
                stored.finish_sign_in(&held, second, &Err(TokenFailure::refusal("no")), now);
                sent_at.push(second);
            }
        }
        assert_eq!(sent_at, [0, 1, 3, 903, 2703, 6303]);

        let (mended, now) = (credential("right"), Time(0).plus(8000.0));
        stored.replace_with(mended.clone());
        assert_eq!(stored.begin_sign_in(&held, None, 1, now, None), RenewalStep::Replaced);
        assert_eq!(stored.begin_sign_in(&mended, None, 2, now, None), RenewalStep::Send(()));
        assert_eq!(stored.begin_sign_in(&mended, None, 3, now, None), RenewalStep::Wait(2));
        assert_eq!(stored.begin_sign_in(&mended, None, 3, now, Some(2)), RenewalStep::Send(()));
    }
}
