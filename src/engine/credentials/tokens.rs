//! Bearer tokens: one for all of a node's jobs that share a credential, and one renewal of it at a time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::credential::{
    Credential, Login, OAuth2Client, RenewalStep, Scheme, StoredCredential, Token, TokenFailure, TokenReply,
    TokenRequest,
};
use crate::domain::http::answer::Fault;
use crate::domain::verdict::quote::without_quotes;
use crate::engine::retry::{RETRY_STORE_AFTER, retry_while_unavailable};
use crate::outbound::Outbound;
use crate::store::{Store, StoreError};
use crate::threads::run_job_code;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A holder of the refresh lock is taken for dead after this. It is long enough to ask, and to store the reply.
const HOLDER_TIME: Duration = Duration::from_secs(40);
/// The same for a sign-in. It is shorter, since a second sign-in costs only a session, and never the credential.
const SIGN_IN_HOLDER_TIME: Duration = Duration::from_secs(10);
const LOOK_AT_LOCK_EVERY: Duration = Duration::from_millis(100);
/// A longer time between two looks at the lock may have been an outage, so it counts only as this much.
const LONGEST_COUNTED_GAP: Duration = Duration::from_secs(1);
/// Endpoints also refuse a good credential now and then, for trouble of their own. A refusal fails jobs only once it
/// has come again after each of these waits.
const WAITS_AFTER_REFUSAL: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

/// A credential as this node holds it.
pub struct HeldCredential {
    pub tenant: String,
    pub name: String,
    pub stored: StoredCredential,
    pub credential: Credential,
    pub tokens: Mutex<TokenState>,
}

#[derive(Default)]
pub struct TokenState {
    latest: Option<Token>,
    /// An upstream has refused `latest`.
    is_refused: bool,
    /// The latest renewal's failure, and when to try again.
    failure: Option<(Fault, Time)>,
    failures_in_a_row: u32,
    renewal: Option<Shared<BoxFuture<'static, Result<Token, Fault>>>>,
}

impl TokenState {
    fn usable(&self, now: Time) -> Option<&Token> {
        self.latest.as_ref().filter(|token| !self.is_refused && now < token.usable_until)
    }

    fn note_renewal(&mut self, outcome: &Result<Token, TokenFailure>, now: Time) {
        match outcome {
            Ok(token) => *self = TokenState { latest: Some(token.clone()), ..TokenState::default() },
            Err(failure) => {
                // While the old token lasts there is no hurry, and a few more tries will do.
                let time_left = self.usable(now).map_or(0.0, |token| token.usable_until.since(now));
                let backoff = backoff(&failure.fault, self.failures_in_a_row);
                let wait = match failure.wait {
                    Some(asked) if !asked.is_zero() => asked.as_secs_f64(),
                    _ => backoff.max(time_left / 4.0),
                };
                self.failure = Some((failure.fault.clone(), now.plus(wait)));
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                self.renewal = None;
            }
        }
    }

    /// Many jobs may be refused the same token; only the first to say so has it renewed.
    pub fn note_refusal(&mut self, token: &Token) {
        self.is_refused |= self.latest.as_ref() == Some(token);
    }
}

/// For how many seconds all jobs share a failure, so that a crowd of them does not keep asking the endpoint.
fn backoff(fault: &Fault, earlier_failures: u32) -> f64 {
    let (first, longest) = match fault {
        Fault::TokenThrottled(_) => (0.5, 60.0),
        // Short, so that a resume soon after the cause is mended does not fail on an old answer.
        Fault::Fatal(_) => (0.5, 0.5),
        // Jobs use up their retries on these, so the endpoint must be asked again before they have none left.
        _ => (0.1, 5.0),
    };
    (first * f64::from(earlier_failures).exp2()).min(longest)
}

/// For how long one holder has kept the lock while the database was there to take its token.
struct LockWatch {
    holder: u64,
    held_for: Duration,
    last_look: Instant,
}

impl LockWatch {
    /// `earlier` is `None` at the first look, and at the first after an outage.
    fn after_look(earlier: Option<LockWatch>, holder: u64, now: Instant) -> LockWatch {
        let held_for = match earlier.filter(|earlier| earlier.holder == holder) {
            Some(earlier) => earlier.held_for + (now - earlier.last_look).min(LONGEST_COUNTED_GAP),
            None => Duration::ZERO,
        };
        LockWatch { holder, held_for, last_look: now }
    }

    fn dead_holder(&self, holder_time: Duration) -> Option<u64> {
        (self.held_for >= holder_time).then_some(self.holder)
    }
}

/// How a wait for the lock that all nodes share has ended.
enum LockOutcome<T> {
    /// Another node has got this token meanwhile.
    NotNeeded(Token),
    Taken(T),
}

fn unreadable(_: StoreError) -> TokenFailure {
    TokenFailure::lasting("the credential cannot be read")
}

fn unsigned() -> TokenFailure {
    TokenFailure::lasting("the JWT cannot be signed")
}

pub struct TokenFetcher {
    pub store: Arc<Store>,
    pub outbound: Arc<Outbound>,
    pub clock: Clock,
    /// A renewal is a task of its own: if it ended with the job that began it, a rotated refresh token could be lost.
    pub renewals: TaskTracker,
}

impl TokenFetcher {
    /// `None` for a credential that has no tokens. While the old token is good, nobody waits for a renewal,
    /// or hears of its failure.
    pub async fn token(self: &Arc<Self>, held: &Arc<HeldCredential>) -> Result<Option<Token>, Fault> {
        if matches!(held.credential.scheme, Scheme::Fixed | Scheme::Aws(_)) {
            return Ok(None);
        }
        let now = self.clock.now();
        let renewal = {
            let mut state = crate::lock(&held.tokens);
            let failure = state.failure.clone().filter(|(_, until)| now < *until);
            let is_due = state.usable(now).is_none_or(|token| now >= token.renew_at);
            if is_due && failure.is_none() && state.renewal.is_none() {
                state.renewal = Some(self.start_renewal(held.clone(), state.latest.clone()).shared());
            }
            match (state.usable(now), failure) {
                (Some(token), _) => return Ok(Some(token.clone())),
                (None, Some((fault, _))) => return Err(fault),
                (None, None) => state.renewal.clone().expect("a renewal was started above"),
            }
        };
        renewal.await.map(Some)
    }

    fn start_renewal(
        self: &Arc<Self>,
        held: Arc<HeldCredential>,
        old: Option<Token>,
    ) -> BoxFuture<'static, Result<Token, Fault>> {
        let fetcher = self.clone();
        let task = self.renewals.spawn(async move {
            let outcome = fetcher.new_token_despite_refusals(&held, old.as_ref()).await;
            if let Err(failure) = &outcome {
                let (tenant, credential) = (&held.tenant, &held.name);
                let reason = without_quotes(failure.fault.message());
                tracing::warn!(tenant, credential, reason, "a token was not renewed");
            }
            crate::lock(&held.tokens).note_renewal(&outcome, fetcher.clock.now());
            outcome.map_err(|failure| failure.fault)
        });
        task.map(|joined| joined.unwrap_or_else(|_| Err(TokenFailure::transient("the renewal was stopped").fault)))
            .boxed()
    }

    async fn new_token_despite_refusals(
        &self,
        held: &HeldCredential,
        old: Option<&Token>,
    ) -> Result<Token, TokenFailure> {
        for wait in WAITS_AFTER_REFUSAL {
            match self.new_token(held, old).await {
                Err(failure) if failure.is_refusal => sleep(wait).await,
                outcome => return outcome,
            }
        }
        self.new_token(held, old).await
    }

    async fn new_token(&self, held: &HeldCredential, old: Option<&Token>) -> Result<Token, TokenFailure> {
        match &held.credential.scheme {
            Scheme::OAuth2 { token_url, client, .. } if client.has_refresh_grant() => {
                self.refresh(held, token_url, client, old).await
            }
            Scheme::OAuth2 { token_url, client, .. } => {
                self.ask(held, TokenRequest::for_client(token_url, client, None)).await.token
            }
            Scheme::Jwt { token_url, signer } => {
                let jwt = signer.sign(self.clock.now(), rand::random()).ok_or_else(unsigned)?;
                match token_url {
                    Some(url) => self.ask(held, TokenRequest::for_jwt(url, &jwt)).await.token,
                    None => Ok(jwt),
                }
            }
            Scheme::Login(login) => self.sign_in(held, login, old).await,
            Scheme::Fixed | Scheme::Aws(_) => unreachable!("these have no tokens to renew"),
        }
    }

    /// The refresh grant, under a lock that all nodes share. The rotated token is stored before the new one is used.
    async fn refresh(
        &self,
        held: &HeldCredential,
        token_url: &url::Url,
        client: &OAuth2Client,
        old: Option<&Token>,
    ) -> Result<Token, TokenFailure> {
        let holder = rand::random();
        let begin = |stored: &mut StoredCredential, dead_holder| {
            stored.begin_refresh(client, old, holder, self.clock.now(), dead_holder)
        };
        let sent = match self.wait_for_turn(held, HOLDER_TIME, begin).await? {
            LockOutcome::NotNeeded(token) => return Ok(token),
            LockOutcome::Taken(refresh_token) => refresh_token,
        };
        let reply = self.ask(held, TokenRequest::for_client(token_url, client, Some(&sent))).await;
        let finish = || {
            self.store.secrets().change_credential(&held.tenant, &held.name, |stored| {
                stored.finish_refresh(client, holder, &sent, &reply);
            })
        };
        retry_while_unavailable(finish).await.map_err(unreadable)?;
        reply.token
    }

    /// Signs in under the same lock. The stored credential counts the refusals of all nodes, and says when to give up.
    async fn sign_in(&self, held: &HeldCredential, login: &Login, old: Option<&Token>) -> Result<Token, TokenFailure> {
        loop {
            let holder = rand::random();
            let begin = |stored: &mut StoredCredential, dead_holder| {
                stored.begin_sign_in(&held.stored, old, holder, self.clock.now(), dead_holder)
            };
            if let LockOutcome::NotNeeded(token) = self.wait_for_turn(held, SIGN_IN_HOLDER_TIME, begin).await? {
                return Ok(token);
            }
            let outcome = self.ask_for_session(held, login).await;
            let finish = || {
                self.store.secrets().change_credential(&held.tenant, &held.name, |stored| {
                    stored.finish_sign_in(&held.stored, holder, &outcome, self.clock.now());
                })
            };
            retry_while_unavailable(finish).await.map_err(unreadable)?;
            if !outcome.as_ref().is_err_and(|failure| failure.is_refusal) {
                return outcome;
            }
        }
    }

    async fn ask_for_session(&self, held: &HeldCredential, login: &Login) -> Result<Token, TokenFailure> {
        let asked_at = self.clock.now();
        let request = login.request(asked_at, rand::random()).ok_or_else(unsigned)?;
        let result = self.outbound.ask_for_token(&held.tenant, &request, REQUEST_TIMEOUT).await.map(Arc::new);
        let bytes = result.as_ref().map_or(0, |reply| reply.body.len());
        run_job_code(&held.tenant, bytes, || login.read(&request, &result, asked_at)).await
    }

    /// `begin` tries to take the lock. It is told of a holder that has kept it for `holder_time`, and so is dead.
    async fn wait_for_turn<T>(
        &self,
        held: &HeldCredential,
        holder_time: Duration,
        begin: impl Fn(&mut StoredCredential, Option<u64>) -> RenewalStep<T>,
    ) -> Result<LockOutcome<T>, TokenFailure> {
        let give_up_at = Instant::now() + holder_time + REQUEST_TIMEOUT;
        let mut watch: Option<LockWatch> = None;
        loop {
            let dead_holder = watch.as_ref().and_then(|watch| watch.dead_holder(holder_time));
            let step = self
                .store
                .secrets()
                .change_credential(&held.tenant, &held.name, |stored| begin(stored, dead_holder))
                .await;
            let pause = match step {
                Ok(Some(RenewalStep::Send(taken))) => return Ok(LockOutcome::Taken(taken)),
                Ok(Some(RenewalStep::Use(token))) => return Ok(LockOutcome::NotNeeded(token)),
                Ok(Some(RenewalStep::Wait(other))) => {
                    // A watch on one holder is never given up, since only its end can free a dead node's lock.
                    if watch.as_ref().is_some_and(|watch| watch.holder != other) && Instant::now() > give_up_at {
                        return Err(TokenFailure::transient("other nodes are still asking for one"));
                    }
                    watch = Some(LockWatch::after_look(watch, other, Instant::now()));
                    LOOK_AT_LOCK_EVERY
                }
                Ok(Some(RenewalStep::Pause)) => LOOK_AT_LOCK_EVERY,
                Ok(Some(RenewalStep::Refused(why))) => return Err(TokenFailure::lasting(&why)),
                Ok(Some(RenewalStep::Replaced) | None) => {
                    return Err(TokenFailure::transient("the credential has changed"));
                }
                Err(StoreError::Unavailable(_)) => {
                    watch = None;
                    RETRY_STORE_AFTER
                }
                Err(error) => return Err(unreadable(error)),
            };
            sleep(pause).await;
        }
    }

    async fn ask(&self, held: &HeldCredential, request: TokenRequest) -> TokenReply {
        let asked_at = self.clock.now();
        let result = self.outbound.ask_for_token(&held.tenant, &request, REQUEST_TIMEOUT).await;
        TokenReply::read(&request, result, asked_at)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: Time = Time(0);

    /// As the endpoint might issue it at the start.
    fn token(value: &str, usable_seconds: f64) -> Token {
        let end = START.plus(usable_seconds);
        serde_json::from_value(json!({"value": value, "renew_at": end, "usable_until": end})).unwrap()
    }

    fn throttled() -> TokenFailure {
        TokenFailure::of(Fault::TokenThrottled("429".into()))
    }

    /// The seconds until the endpoint is asked again.
    fn fail(state: &mut TokenState, failure: TokenFailure) -> f64 {
        state.note_renewal(&Err(failure), START);
        state.failure.as_ref().unwrap().1.since(START)
    }

    #[test]
    fn a_bare_429_is_asked_ever_less_often_until_a_token_comes() {
        let mut state = TokenState::default();
        let waits = [(); 9].map(|()| fail(&mut state, throttled()));
        assert_eq!(waits, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
        state.note_renewal(&Ok(token("spent", 0.0)), START);
        assert_eq!(fail(&mut state, throttled()), 0.5);
    }

    #[test]
    fn the_endpoints_own_wait_is_obeyed_unless_it_is_none() {
        let asking = |seconds| TokenFailure { wait: Some(Duration::from_secs(seconds)), ..throttled() };
        assert_eq!([0, 300].map(|seconds| fail(&mut TokenState::default(), asking(seconds))), [0.5, 300.0]);
    }

    #[test]
    fn a_good_token_outlasts_a_failed_renewal_but_not_its_own_refusal() {
        let (mut state, good) = (TokenState::default(), token("good", 40.0));
        state.note_renewal(&Ok(good.clone()), START);
        assert_eq!(fail(&mut state, TokenFailure::transient("500")), 10.0);
        state.note_refusal(&token("older", 40.0));
        assert_eq!([state.usable(START), state.usable(START.plus(40.0))], [Some(&good), None]);
        state.note_refusal(&good);
        assert_eq!(state.usable(START), None);
    }

    #[test]
    fn a_holder_is_dead_only_after_it_was_watched_for_its_whole_time() {
        let start = Instant::now();
        let dead_after = |looks: Vec<(u64, u64)>| {
            let look = |watch, (second, holder)| {
                Some(LockWatch::after_look(watch, holder, start + Duration::from_secs(second)))
            };
            looks.into_iter().fold(None, look).unwrap().dead_holder(HOLDER_TIME)
        };
        assert_eq!(dead_after((0..=40).map(|second| (second, 7)).collect()), Some(7));
        assert_eq!(dead_after((0..=39).map(|second| (second, 7)).collect()), None);
        assert_eq!(dead_after(vec![(0, 7), (1, 7), (86_400, 7)]), None, "the database was silent");
        assert_eq!(dead_after((0..=50).map(|second| (second, second / 30)).collect()), None, "it changed hands");
    }
}
