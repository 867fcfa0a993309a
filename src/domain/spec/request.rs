//! One request of a job: checked at registration, rendered each time it is sent.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::{Origin, Url};

use super::body::{BodySpec, BodyStrings, Pairs};
use super::formula::{Compiler, Formula, IfAbsent, Moment};
use super::headers::{entries, header_value};
use super::link;
use super::upload::{Files, UploadSpec};
use super::wire::{RequestFields, Strings};
use crate::base::trace::JobTrace;
use crate::domain::http::cookies::CookieJar;
use crate::domain::http::file::Payload;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{Failure, Phase};
use crate::expression::{Name, Scope, Template};

const METHODS: [Method; 7] =
    [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::HEAD, Method::OPTIONS];

/// A request that is ready to go out.
#[derive(Clone)]
pub struct Outgoing {
    pub phase: Phase,
    pub method: Method,
    /// Without user or password, and with the job's `query` only if its origin is trusted.
    pub url: Url,
    /// For the origin of `url` alone.
    pub basic: Option<HeaderValue>,
    /// These and the body are for `trusted` origins alone.
    pub headers: HeaderMap,
    pub body: Option<Payload>,
    /// For an upload, the request's headers without the job's. These and the body go to any origin.
    pub upload_headers: HeaderMap,
    /// For `trusted` origins alone. `None` unless the job keeps cookies.
    pub cookies: Option<CookieJar>,
    /// The tag of the latest poll reply, for the URL that gave it alone.
    pub etag: Option<(Url, HeaderValue)>,
    /// For a download that has broken off before. They hold no secret, and go to any origin.
    pub range_headers: Option<Box<HeaderMap>>,
    /// It may cost money: no redirect is followed, and it must be known whether it left.
    pub goes_at_most_once: bool,
    pub trusted: Arc<[Origin]>,
    pub trace: JobTrace,
    pub timeout: f64,
}

pub struct Headers(Vec<(HeaderName, Formula<Template>)>);

impl Headers {
    pub fn compile(headers: &Option<Strings>, field: &str, compiler: &mut Compiler) -> Result<Headers, Invalid> {
        let mut compiled = Vec::new();
        for (name, value, field) in entries(headers, field)? {
            let template = compiler.secret_template(value, field.clone())?;
            header_value(template.inner.literal_prefix()).map_err(|why| Invalid::new(field, why))?;
            if !compiler.lacks_vars_of(&template.inner) {
                compiled.push((name, template));
            }
        }
        Ok(Headers(compiled))
    }

    /// Adds the headers that `into` does not have yet.
    pub fn fill(&self, into: &mut HeaderMap, scope: &Scope) -> Result<(), Failure> {
        for (name, template) in &self.0 {
            if !into.contains_key(name) {
                into.insert(name, header_value(&template.text(scope)?).map_err(|why| template.failure(why))?);
            }
        }
        Ok(())
    }
}

enum Address {
    Fixed(Url),
    Template(Formula<Template>),
}

pub struct RequestSpec {
    pub field: String,
    pub method: Method,
    /// Absent only from a poll whose URL the submit reply gives.
    address: Option<Address>,
    /// The URL as far as it is written out, if that takes in its origin.
    pub written: Option<Url>,
    pub query: Pairs,
    pub headers: Headers,
    body: Option<BodySpec>,
    upload: Option<UploadSpec>,
    pub timeout: f64,
    pub idempotent: bool,
    /// It is a poll that is made from the reply to the one before.
    pub reads_poll: bool,
}

impl RequestSpec {
    pub fn compile(
        fields: &RequestFields,
        field: String,
        phase: Phase,
        base_url: Option<&Url>,
        compiler: &mut Compiler,
    ) -> Result<RequestSpec, Invalid> {
        let check = |holds, name, message| require(holds, name, message).map_err(|invalid| invalid.within(&field));
        let method = match fields.method.as_deref().map(str::trim) {
            None if matches!(phase, Phase::Prepare | Phase::Submit | Phase::Cancel) => Some(Method::POST),
            None => Some(Method::GET),
            Some(given) => known_method(given),
        };
        let timeout = fields.timeout.unwrap_or(30.0);
        check(method.is_some(), "method", "must be one of GET, POST, PUT, PATCH, DELETE, HEAD, OPTIONS")?;
        check(timeout > 0.0 && timeout <= 600.0, "timeout", "must be above 0 and at most 600 (seconds)")?;
        let safe_methods: Option<Vec<_>> =
            fields.idempotent_methods.iter().flatten().map(|name| known_method(name)).collect();
        check(safe_methods.is_some(), "idempotent_methods", "must list methods, such as PUT")?;
        let method = method.unwrap_or_default();
        let idempotent = fields.idempotent.unwrap_or_else(|| safe_methods.is_some_and(|safe| safe.contains(&method)));
        check(
            matches!(phase, Phase::Prepare | Phase::Submit) || !idempotent,
            "idempotent",
            "belongs in submit and prepare only",
        )?;
        check(phase == Phase::Poll || fields.url.is_some(), "url", "is required")?;
        let others_read_poll = std::mem::take(&mut compiler.reply_reads.in_every_stage.poll);
        let (address, written) = match &fields.url {
            Some(url) => compile_address(url.trim(), format!("{field}.url"), base_url, compiler)?,
            None => (None, None),
        };
        let query = fields
            .query
            .as_ref()
            .map(|query| Pairs::compile(query, &format!("{field}.query"), IfAbsent::IsLeftOut, compiler));
        let strings = if phase == Phase::Submit { BodyStrings::Literal } else { BodyStrings::Templates };
        let mut request = RequestSpec {
            method,
            address,
            written,
            query: query.transpose()?.unwrap_or_default(),
            headers: Headers::compile(&fields.headers, &format!("{field}.headers"), compiler)?,
            upload: compile_upload(fields, &field, compiler)?,
            body: BodySpec::compile(fields, &field, strings, compiler)?,
            timeout,
            idempotent,
            field,
            reads_poll: false,
        };
        request.reads_poll = compiler.reply_reads.in_every_stage.poll;
        compiler.reply_reads.in_every_stage.poll |= others_read_poll;
        Ok(request)
    }

    pub fn has_url(&self) -> bool {
        self.address.is_some()
    }

    pub fn url_reads(&self, name: Name) -> bool {
        matches!(&self.address, Some(Address::Template(template)) if template.inner.reads(name))
    }

    /// Whether the URL is one `{{ … }}` that has no value.
    pub fn url_is_absent(&self, scope: &Scope) -> bool {
        matches!(&self.address, Some(Address::Template(template)) if matches!(template.value(scope), Ok(None)))
    }

    /// Whether the URL is a plain path such as `{{ submit.body.url }}`, whose author expects it to be there.
    pub fn url_names_one_value(&self) -> bool {
        matches!(&self.address, Some(Address::Template(template)) if !template.inner.required().is_empty())
    }

    /// `page` is the URL of the step before, against which a relative link resolves; with none, it is `base_url`.
    pub fn url(&self, scope: &Scope, base_url: Option<&Url>, page: Option<&Url>) -> Option<Result<Url, Failure>> {
        Some(match self.address.as_ref()? {
            Address::Fixed(url) => Ok(url.clone()),
            Address::Template(template) => template.url(scope).and_then(|text| {
                let url = match template.inner.is_link() {
                    true if page.is_some() => link::follow(page, &text),
                    true => link::follow(link::append(base_url, "/").ok().as_ref(), &text),
                    false => link::append(base_url, &text),
                };
                url.map_err(|why| template.failure(format!("the rendered value {why}")))
            }),
        })
    }

    pub fn sends_file(&self, name: &str) -> bool {
        self.upload.as_ref().is_some_and(|upload| upload.sends(name))
    }

    pub(super) fn check_files(&self, files: &Files) -> Result<(), Invalid> {
        self.upload.as_ref().map_or(Ok(()), |upload| upload.check(files))
    }

    /// The `file` or `multipart` body. `headers` are the request's own, and get its content type.
    pub fn upload(&self, scope: &Scope, files: &Files, headers: &mut HeaderMap) -> Result<Option<Payload>, Failure> {
        self.upload.as_ref().map(|upload| upload.render(scope, files, headers)).transpose()
    }

    /// The `json`, `form` or `text` body.
    pub fn body(&self, scope: &Scope, headers: &mut HeaderMap) -> Result<Option<Payload>, Failure> {
        let Some(body) = &self.body else { return Ok(None) };
        let bytes = body.render(scope)?;
        if bytes.is_some() {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(body.content_type));
        }
        Ok(bytes.map(Payload::Bytes))
    }
}

fn compile_upload(fields: &RequestFields, field: &str, compiler: &mut Compiler) -> Result<Option<UploadSpec>, Invalid> {
    // Generated clients send an empty list or map for one that was never set.
    let multipart = fields.multipart.as_deref().filter(|form| !form.is_empty());
    let has_form = fields.form.as_ref().is_some_and(|form| !form.is_empty());
    let has_other_body = fields.json.is_some() || has_form || fields.text.is_some();
    let upload = match (&fields.file, multipart) {
        (None, None) => return Ok(None),
        (Some(name), None) if !has_other_body => UploadSpec::of_file(name, format!("{field}.file")),
        (None, Some(form)) if !has_other_body => UploadSpec::of_form(form, &format!("{field}.multipart"), compiler)?,
        _ => return Err(Invalid::new(field, "takes only one of json, form, text, file and multipart")),
    };
    let has_fill = fields.fill.as_ref().is_some_and(|fill| !fill.is_blank());
    require(!has_fill, &format!("{field}.fill"), "needs a json or form body to be merged into")?;
    Ok(Some(upload))
}

fn known_method(name: &str) -> Option<Method> {
    METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name.trim()))
}

fn compile_address(
    text: &str,
    field: String,
    base_url: Option<&Url>,
    compiler: &mut Compiler,
) -> Result<(Option<Address>, Option<Url>), Invalid> {
    if !text.contains("{{") {
        let url = link::append(base_url, text).map_err(|why| Invalid::new(&field, why))?;
        return Ok((Some(Address::Fixed(url.clone())), Some(url)));
    }
    let template = compiler.template(text, field.clone(), Moment::Request, IfAbsent::Fails)?;
    let prefix = template.inner.literal_prefix();
    let written = if template.inner.is_link() {
        compiler.note_link();
        None
    } else if let Some((scheme, _)) = prefix.split_once("://").filter(|_| link::has_scheme(prefix)) {
        link::absolute(&format!("{scheme}://host")).map_err(|why| Invalid::new(&field, why))?;
        link::written_root(prefix)
    } else {
        Some(link::append(base_url, "").map_err(|why| Invalid::new(&field, why))?)
    };
    Ok((Some(Address::Template(template)), written))
}
