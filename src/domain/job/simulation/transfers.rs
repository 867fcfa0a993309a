//! Downloads that break off, from servers that may not obey ranges, of files that may change meanwhile.

use http::HeaderMap;
use http::header::{CONTENT_RANGE, ETAG, IF_RANGE, RANGE};

use super::checks::{JOINED_DOWNLOAD, POSTPONED_DOWNLOAD};
use super::node::answer;
use super::vendor::Mood;
use super::world::{InFlight, World};
use crate::domain::http::answer::Fault;
use crate::domain::http::ranges::{FileVersion, Preamble, Rest};
use crate::domain::job::stage::DownloadKey;
use crate::formats::reply::Reply;

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Obeys,
    IgnoresRange,
    IgnoresIfRange,
    StartsAByteEarly,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub server: Server,
    pub file_has_changed: bool,
    pub breaks_after: Option<usize>,
}

impl World {
    pub fn transfer(&mut self, mut sent: InFlight, key: DownloadKey, transfer: Transfer) {
        let Some(job) = &sent.job else { return };
        let (page, lost_before) = (job.standing_of(key).key, job.fetching().unwrap().lost);
        self.vendor.file_version += u32::from(transfer.file_has_changed);
        let (file, tag) = self.file_for(&sent);
        let earlier = self.store.unfinished.remove(&page);
        let asked = earlier.as_ref().map(|(version, stored)| version.ask_for_rest(stored.len() as u64));
        let (code, headers, body) = serve(&file, &tag, asked.unwrap_or_default(), transfer.server);

        let url = sent.request.url.clone();
        let preamble = Preamble { code, headers: &headers, url: &url, is_decoded: false };
        let (version, mut bytes) =
            match earlier.map(|(version, stored)| (version.rest_in(preamble, stored.len() as u64), version, stored)) {
                Some((Rest::Follows { .. }, version, stored)) => (version, stored),
                Some((Rest::Unusable(why), ..)) => return self.decide(sent, Err(Fault::Broken(why.into()))),
                _ => (FileVersion::of(&sent.request, preamble, Some(file.len() as u64)).unwrap(), Vec::new()),
            };
        let arrived = &body[..transfer.breaks_after.unwrap_or(usize::MAX).min(body.len())];
        bytes.extend(arrived);
        if arrived.len() == body.len() {
            assert_eq!(bytes, file, "the part is not one version of the file");
            self.checks.reached.extend((code == 206).then_some(JOINED_DOWNLOAD));
            let reply = Reply::new(sent.request.method.clone(), 200, headers, bytes.into(), url);
            return self.decide(sent, Ok(answer(reply)));
        }
        let furthest = job.download(key).and_then(|download| download.furthest);
        let must_go_on = Some(bytes.len() as u64) > furthest && self.plan.max_retries > 0;
        sent.kept_bytes = Some(bytes.len() as u64);
        self.store.unfinished.insert(page, (version, bytes));
        self.decide(sent, Err(Fault::Broken("cut off".into())));
        let lost = self.store.load().fetching().map(|fetching| fetching.lost);
        assert!(!must_go_on || lost == Some(lost_before), "a download that got further was given up");
    }

    /// Versions differ in the blanks around their JSON, at both ends.
    fn file_for(&mut self, sent: &InFlight) -> (Vec<u8>, String) {
        let body = self.vendor.answer(&sent.request, Mood::Well, &mut self.rng).body;
        let blank = [b" \t\r\n"[self.vendor.file_version as usize % 4]];
        ([&blank[..], &body, &blank].concat(), format!("\"{}\"", self.vendor.file_version))
    }

    /// The node has nowhere to put the download.
    pub fn find_no_room(&mut self, sent: InFlight, key: DownloadKey) {
        let Some(mut job) = sent.job else { return };
        let mut effects = std::mem::take(&mut self.unsaved);
        effects.extend(job.postpone_download(key, "no room", self.now));
        assert!(job.download(key).is_some_and(|download| download.due > self.now), "the download does not wait");
        self.checks.reached.insert(POSTPONED_DOWNLOAD);
        self.save(job, effects);
    }
}

fn serve(file: &[u8], tag: &str, asked: HeaderMap, server: Server) -> (u16, HeaderMap, Vec<u8>) {
    let mut headers = HeaderMap::from_iter([(ETAG, tag.parse().unwrap())]);
    let wanted = asked.get(RANGE).map(|range| range.to_str().unwrap()["bytes=".len()..].replace('-', ""));
    let wanted = wanted.map(|digits| digits.parse::<usize>().unwrap());
    let start = match server {
        Server::Obeys => wanted.filter(|_| asked[IF_RANGE] == tag),
        Server::IgnoresRange => None,
        Server::IgnoresIfRange => wanted,
        Server::StartsAByteEarly => wanted.map(|start| start - 1),
    };
    let Some(start) = start else { return (200, headers, file.to_vec()) };
    headers.insert(CONTENT_RANGE, format!("bytes {start}-{}/{}", file.len() - 1, file.len()).parse().unwrap());
    (206, headers, file[start..].to_vec())
}
