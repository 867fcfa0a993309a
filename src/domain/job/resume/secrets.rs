//! A resume or a rerun reads no stored secret, and sends a new origin only the secrets that its own body gives.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use url::Url;

use super::audit::{Amendment, Audit, Occasion};
use crate::domain::input::Invalid;
use crate::domain::job::Job;
use crate::domain::job::progress::ReplyKind;
use crate::domain::spec::{JobSpec, Presets, RequestSpec};
use crate::expression::Name;

/// A query's value that stands in a reply is no secret from a template. Larger replies are not searched for it.
const MAX_BYTES_SEARCHED: usize = 64 * 1024;

impl Amendment<'_> {
    /// The requests that upload to a link which they did not have. They take their headers wherever that leads.
    fn new_uploads(self) -> impl Iterator<Item = String> {
        let earlier = self.stored.uploads_to_links();
        let mut uploads = self.amended.uploads_to_links();
        uploads.retain(|upload| !earlier.contains(upload) || self.overlay.gives_let_of(Some(upload.1), self.amended));
        uploads.into_iter().map(|(field, _)| field)
    }
}

impl Job {
    /// The job has the amended spec.
    pub(super) fn withhold_secrets(
        &mut self,
        earlier: &JobSpec,
        amendment: Amendment,
        presets: &Presets,
    ) -> Result<(), Invalid> {
        self.withhold_from_new_origins(earlier, amendment, presets)?;
        amendment.amended.check_stored_vars(amendment.stored, amendment.overlay)?;
        self.withhold_queries(amendment, presets)
    }

    /// The values in a URL's query are shown nowhere else, so a new formula may read only those that its author knows.
    fn withhold_queries(&self, amendment: Amendment, presets: &Presets) -> Result<(), Invalid> {
        for (name, reader) in amendment.amended.new_url_readers(amendment.stored)? {
            let mut audit = Audit::new(amendment, presets)?;
            for request in self.requests_to_come(name, amendment.occasion) {
                audit.check_query(&request.field);
            }
            audit.refuse_reading_by(&reader)?;
            if matches!(amendment.occasion, Occasion::Resume { .. }) && self.has_unknown_query(name, &audit) {
                let why = "can read a URL that the job has asked for, whose query may hold a secret; name the member \
                           that it needs, such as `body`, or rerun the job";
                return Err(Invalid::new(reader, why));
            }
        }
        Ok(())
    }

    /// Those whose replies will stand under that name.
    fn requests_to_come(&self, name: Name, occasion: Occasion) -> Vec<&RequestSpec> {
        let spec = &self.spec;
        let unsent = spec.start.iter().enumerate().skip(occasion.first_unsent());
        let of_start = unsent.filter(|(step, _)| spec.is_submit(*step) == (name == Name::Submit));
        match name {
            Name::Steps | Name::Submit => of_start.map(|(_, start)| &start.request).collect(),
            Name::Poll => [&spec.poll].into_iter().chain(spec.poll_many.as_ref().map(|many| &many.request)).collect(),
            _ => spec.fetch.iter().map(|entry| &entry.request).collect(),
        }
    }

    /// An earlier resume may have replaced the value in the job, so the stored replies' own URLs are looked at.
    fn has_unknown_query(&self, name: Name, audit: &Audit) -> bool {
        let mut known = audit.given_text() + &self.progress.remote_id().unwrap_or_default();
        for (_, reply) in &self.replies {
            let body = Some(&reply.body[..]).filter(|body| body.len() <= MAX_BYTES_SEARCHED);
            known.extend(reply.headers.values().map(|value| value.as_bytes()).chain(body).map(String::from_utf8_lossy));
        }
        let is_under_name = |kind: ReplyKind| match kind {
            ReplyKind::Step(_) => name == Name::Steps,
            ReplyKind::Submit => name == Name::Submit,
            _ => name == Name::Poll,
        };
        let queries = self.replies.iter().filter(|(kind, _)| is_under_name(*kind));
        let items = queries.filter_map(|(_, reply)| reply.url.query()).flat_map(|query| query.split('&'));
        // An item with no `=` is itself a value.
        items.map(|item| item.split_once('=').map_or(item, |(_, value)| value)).any(|value| {
            let decoded = percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned();
            !known.contains(value) && !known.contains(&decoded)
        })
    }

    fn withhold_from_new_origins(
        &mut self,
        earlier: &JobSpec,
        amendment: Amendment,
        presets: &Presets,
    ) -> Result<(), Invalid> {
        let Amendment { overlay, occasion, .. } = amendment;
        let spec = self.spec.clone();
        let added: Vec<_> = spec.trusted.iter().filter(|origin| !earlier.trusted.contains(origin)).collect();
        let mut new_receivers = new_receivers(&spec, earlier);
        new_receivers.extend(amendment.new_uploads().map(|field| (field, "the link of an upload".to_owned())));
        if added.is_empty() && new_receivers.is_empty() {
            return Ok(());
        }
        let mut audit = Audit::new(amendment, presets)?;
        for (request, origin) in &new_receivers {
            audit.check_request(request, true);
            audit.refuse_sending_to(origin)?;
        }
        let Some(first_added) = added.first() else { return Ok(()) };
        audit.check_members("/headers");
        let later = spec.fetch.iter().map(|entry| &entry.request).chain(spec.cancel.as_deref());
        let unsent = spec.start[occasion.first_unsent()..].iter().map(|start| &start.request);
        let shared = spec.poll_many.as_ref().map(|many| &many.request);
        for request in unsent.chain([&spec.poll]).chain(shared).chain(later) {
            // A link may lead anywhere, and an origin is listed as trusted so that redirects take everything there.
            let may_go_there = overlay.trusted_origins.is_some()
                || request.written.as_ref().is_none_or(|url| added.contains(&&url.origin()));
            audit.check_request(&request.field, may_go_there);
        }
        audit.refuse_sending_to(&first_added.ascii_serialization())?;
        // Cookies cannot be given again, and go by host whatever the port.
        let mut cookies = HeaderMap::new();
        let written = spec.poll.written.iter().chain(&spec.base_url).filter(|url| added.contains(&&url.origin()));
        let roots = added.iter().filter_map(|origin| Url::parse(&origin.ascii_serialization()).ok());
        roots.chain(written.cloned()).for_each(|url| self.progress.cookies.add_to(&mut cookies, &url));
        if !cookies.is_empty() {
            self.progress.cookies = Default::default();
        }
        Ok(())
    }
}

/// The field and the origin of each request of `notify` that goes where that entry did not go before.
fn new_receivers(spec: &JobSpec, earlier: &JobSpec) -> Vec<(String, String)> {
    let (given, given_earlier) = (spec.given_scope(), earlier.given_scope());
    let entries = spec.notify.iter().enumerate().filter_map(|(index, entry)| {
        let before = earlier.notify.get(index).and_then(|entry| entry.origin(&given_earlier));
        let origin = entry.origin(&given).filter(|origin| Some(origin) != before.as_ref())?;
        Some((entry.request.field.clone(), origin.ascii_serialization()))
    });
    entries.collect()
}
