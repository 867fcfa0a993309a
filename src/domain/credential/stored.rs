//! A credential as it is sealed in the database. Unknown fields are ignored; add fields with defaults, and rename none.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Token, TokenReply};
use crate::base::time::Time;
use crate::domain::keywords::ClientAuth;
use crate::domain::spec::wire::Strings;

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredCredential {
    pub(super) origins: Vec<String>,
    pub(super) headers: Option<Strings>,
    pub(super) query: Option<Strings>,
    pub(super) oauth2: Option<OAuth2Client>,
    pub(super) jwt: Option<JwtKey>,
    pub(super) aws: Option<AwsKey>,
    pub(super) login: Option<LoginCall>,
    pub(super) refresh: Option<RefreshState>,
    pub(super) session: Option<SessionState>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OAuth2Client {
    pub(super) token_url: String,
    pub(super) client_id: String,
    pub(super) client_secret: Option<String>,
    pub(super) scope: Option<String>,
    pub(super) client_auth: Option<ClientAuth>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) params: Vec<(String, String)>,
    /// As the caller gave it, however often it has been rotated since.
    pub(super) refresh_token: Option<String>,
    pub(super) token_header: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JwtKey {
    /// For HS256, the shared secret.
    pub(super) private_key: String,
    pub(super) algorithm: JwtAlgorithm,
    pub(super) key_id: Option<String>,
    pub(super) claims: IndexMap<String, serde_json::Value>,
    /// In seconds.
    pub(super) lifetime: u32,
    pub(super) token_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum JwtAlgorithm {
    #[serde(rename = "RS256", alias = "rs256")]
    Rs256,
    #[serde(rename = "ES256", alias = "es256")]
    Es256,
    #[serde(rename = "HS256", alias = "hs256")]
    Hs256,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AwsKey {
    pub(super) access_key_id: String,
    pub(super) secret_access_key: String,
    pub(super) session_token: Option<String>,
    pub(super) region: String,
    pub(super) service: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LoginCall {
    pub(super) method: String,
    pub(super) url: String,
    pub(super) headers: Option<Strings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) query: Vec<(String, String)>,
    pub(super) body: Option<LoginBody>,
    pub(super) token: String,
    pub(super) header: String,
    pub(super) value: String,
    /// In seconds.
    pub(super) lifetime: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoginBody {
    Json(String),
    Form(Vec<(String, String)>),
    Text(String),
}

/// What the nodes share about a refresh grant. An endpoint that rotates refresh tokens revokes them all when it sees
/// one twice, so only the node that holds the lock may send one.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RefreshState {
    rotated: Option<String>,
    /// Shared, because a refresh may also revoke the access tokens that came before it.
    token: Option<Token>,
    lock: Option<RefreshLock>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct RefreshLock {
    holder: u64,
}

/// What a node that needs a token is to do, where only one node at a time may ask for one.
#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum RenewalStep<T> {
    /// Another node has just fetched this one.
    Use(Token),
    /// This other holder is fetching one.
    Wait(u64),
    /// The sign-in was refused a moment ago, and is soon tried again.
    Pause,
    /// The sign-in is not tried for now, for this reason.
    Refused(String),
    /// The lock is taken: ask, with this refresh token if there is one, and then store what came of it.
    Send(T),
    /// The credential has been replaced by one with other settings.
    Replaced,
}

impl OAuth2Client {
    pub fn has_refresh_grant(&self) -> bool {
        self.refresh_token.is_some()
    }
}

impl StoredCredential {
    /// Only what the caller gave, which tells whether a credential has been replaced.
    pub fn without_shared_state(self) -> StoredCredential {
        StoredCredential { refresh: None, session: None, ..self }
    }

    /// Callers store the same settings again and again, long after the refresh token in them has been used up.
    pub fn replace_with(&mut self, new: StoredCredential) {
        let old = std::mem::replace(self, new);
        if self.signs_in_as(&old) {
            self.session = old.session.clone();
        }
        if self.given_refresh_token() == old.given_refresh_token() {
            let is_same_client = self.oauth2 == old.oauth2;
            let keep = |state: RefreshState| RefreshState { token: state.token.filter(|_| is_same_client), ..state };
            self.refresh = old.refresh.map(keep);
        }
    }

    /// `old` is the access token that the node wants to replace. `holder` is a random number that names this refresh.
    /// A lock is taken only from `dead_holder`. It has no expiry, which could pass while the database is away and keeps
    /// the holder from storing the rotated token.
    pub fn begin_refresh(
        &mut self,
        client: &OAuth2Client,
        old: Option<&Token>,
        holder: u64,
        now: Time,
        dead_holder: Option<u64>,
    ) -> RenewalStep<String> {
        let Some(refresh_token) = self.current_refresh_token().filter(|_| self.oauth2.as_ref() == Some(client)) else {
            return RenewalStep::Replaced;
        };
        let refresh_token = refresh_token.to_owned();
        let state = self.refresh.get_or_insert_default();
        if let Some(token) = state.token.as_ref().filter(|token| Some(*token) != old && now < token.renew_at) {
            return RenewalStep::Use(token.clone());
        }
        if let Some(lock) = state.lock.filter(|lock| lock.holder != holder && Some(lock.holder) != dead_holder) {
            return RenewalStep::Wait(lock.holder);
        }
        state.lock = Some(RefreshLock { holder });
        RenewalStep::Send(refresh_token)
    }

    /// Keeps what the endpoint answered to the refresh token `sent`, and frees the lock.
    pub fn finish_refresh(&mut self, client: &OAuth2Client, holder: u64, sent: &str, reply: &TokenReply) {
        let is_current = self.current_refresh_token() == Some(sent);
        let is_same_client = self.oauth2.as_ref() == Some(client);
        let Some(state) = &mut self.refresh else { return };
        state.lock.take_if(|lock| lock.holder == holder);
        if is_current && let Some(rotated) = &reply.refresh_token {
            state.rotated = Some(rotated.clone());
        }
        if is_current
            && is_same_client
            && let Ok(token) = &reply.token
        {
            state.token = Some(token.clone());
        }
    }

    /// The refresh token as it was given, and the latest, if the endpoint has sent another.
    pub fn rotation(&self) -> Option<(String, String)> {
        Some((self.given_refresh_token()?.to_owned(), self.refresh.as_ref()?.rotated.clone()?))
    }

    fn given_refresh_token(&self) -> Option<&str> {
        self.oauth2.as_ref()?.refresh_token.as_deref()
    }

    fn current_refresh_token(&self) -> Option<&str> {
        self.refresh.as_ref().and_then(|state| state.rotated.as_deref()).or(self.given_refresh_token())
    }
}

/// What the nodes share about a `login`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SessionState {
    pub(super) token: Option<Token>,
    /// Names the sign-in that is under way. A second one could end the session that the first has opened.
    pub(super) holder: Option<u64>,
    pub(super) refusals: Option<Refusals>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Refusals {
    pub(super) in_a_row: usize,
    pub(super) next_try: Time,
    /// Of the latest.
    pub(super) message: String,
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    const START: Time = Time(0);

    fn credential(refresh_token: &str, scope: &str) -> (StoredCredential, OAuth2Client) {
        let oauth2 = json!({
            "token_url": "https://id.test", "client_id": "me", "refresh_token": refresh_token, "scope": scope,
            "a_later_field": 1,
        });
        let stored = json!({"origins": [], "oauth2": oauth2, "a_later_field": 1});
        let stored: StoredCredential = serde_json::from_value(stored).unwrap();
        (stored.clone(), stored.oauth2.unwrap())
    }

    fn token(value: &str) -> Token {
        Token::new(value, START, Duration::from_secs(3600)).unwrap()
    }

    fn granted(access: &str, refresh: &str) -> TokenReply {
        TokenReply { token: Ok(token(access)), refresh_token: Some(refresh.into()) }
    }

    fn begin(
        stored: &mut StoredCredential,
        client: &OAuth2Client,
        old: &str,
        holder: u64,
        at: f64,
    ) -> RenewalStep<String> {
        stored.begin_refresh(client, Some(&token(old)), holder, START.plus(at), None)
    }

    #[test]
    fn one_node_refreshes_and_the_others_take_its_token() {
        let (mut stored, client) = credential("r0", "read");
        assert_eq!(begin(&mut stored, &client, "a0", 1, 0.0), RenewalStep::Send("r0".into()));
        assert_eq!(begin(&mut stored, &client, "a0", 2, 1.0), RenewalStep::Wait(1));
        stored.finish_refresh(&client, 1, "r0", &granted("a1", "r1"));
        assert_eq!(begin(&mut stored, &client, "a0", 2, 2.0), RenewalStep::Use(token("a1")));
        assert_eq!(begin(&mut stored, &client, "a1", 2, 3.0), RenewalStep::Send("r1".into()));
        assert_eq!(begin(&mut stored, &client, "a1", 3, 1e6), RenewalStep::Wait(2), "time alone frees no lock");
        let mut take_from = |dead| stored.begin_refresh(&client, Some(&token("a1")), 3, START, Some(dead));
        assert_eq!([take_from(1), take_from(2)], [RenewalStep::Wait(2), RenewalStep::Send("r1".into())]);
    }

    #[test]
    fn a_rotation_outlives_a_replacement_only_if_the_given_refresh_token_is_the_same() {
        for (given, scope, expected) in [
            ("r0", "read", RenewalStep::Use(token("a1"))),
            ("r0", "write", RenewalStep::Send("r1".into())),
            ("other", "read", RenewalStep::Send("other".into())),
        ] {
            let (mut stored, client) = credential("r0", "read");
            let (new, new_client) = credential(given, scope);
            begin(&mut stored, &client, "a0", 1, 0.0);
            stored.replace_with(new);
            stored.finish_refresh(&client, 1, "r0", &granted("a1", "r1"));
            assert_eq!(begin(&mut stored, &new_client, "a0", 2, 1.0), expected, "{given} {scope}");
        }
    }
}
