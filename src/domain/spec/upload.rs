//! A job's `files`, and the `file` and `multipart` bodies that send them.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};

use super::formula::{Compiler, Formula, IfAbsent, Moment};
use super::json_template::{MAX_RENDERED_BYTES, spend};
use super::wire::{FileRef, FileRefs, JobRequest, MultipartFields};
use crate::base::text::{excerpt, suggest};
use crate::domain::http::file::{self, FileInfo, FormField, FormValue, Payload};
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{ErrorCode, Failure};
use crate::expression::{Scope, Template};
use crate::formats::json::Json;

pub const MAX_FILES: usize = 16;
const MAX_FIELDS: usize = 100;

/// A job's files, by the names that it gives them.
pub struct Files(Vec<(String, FileInfo)>);

impl JobRequest {
    /// Puts the tenant's own files in place of the ids in `files`. An id that none of them has stays, and is refused.
    pub fn attach_files(&mut self, found: &[FileInfo]) {
        for given in self.files.iter_mut().flat_map(|files| files.values_mut().flatten()) {
            let id = file::parse_id(given.id()).unwrap_or_default();
            *given = found.iter().find(|file| file.id == id).cloned().map_or(FileRef::Id(id), FileRef::Found);
        }
    }

    pub fn file_ids(&self) -> impl Iterator<Item = &str> {
        self.files.iter().flat_map(|files| files.values().flatten()).map(FileRef::id)
    }

    pub(super) fn check_files(&self) -> Result<(), Invalid> {
        require(self.file_ids().count() <= MAX_FILES, "files", "may name at most 16 files")?;
        match self.files.iter().flatten().find(|(_, given)| matches!(given, Some(FileRef::Id(_)))) {
            Some((name, _)) => Err(unknown_file(name)),
            None => Ok(()),
        }
    }
}

pub fn unknown_file(name: &str) -> Invalid {
    Invalid::new(format!("files.{name}"), "is not the id of a file of yours; upload it first, with POST /v1/files")
}

impl FileRef {
    pub fn id(&self) -> &str {
        match self {
            FileRef::Id(id) => id,
            FileRef::Found(file) => &file.id,
        }
    }
}

impl Files {
    pub fn of(given: &Option<FileRefs>) -> Files {
        let found = given.iter().flatten().filter_map(|(name, given)| match given {
            Some(FileRef::Found(file)) => Some((name.trim().to_owned(), file.clone())),
            _ => None,
        });
        Files(found.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &FileInfo)> {
        self.0.iter().map(|(name, file)| (name.as_str(), file))
    }

    /// `files` as expressions see it.
    pub fn to_json(&self) -> Option<Json> {
        if self.0.is_empty() {
            return None;
        }
        Json::parse(serde_json::to_vec(&self.iter().collect::<indexmap::IndexMap<_, _>>()).ok()?.into())
    }

    /// The error says how to mend the name.
    pub fn get(&self, name: &str) -> Result<&FileInfo, String> {
        self.iter().find(|(given, _)| *given == name).map(|(_, file)| file).ok_or_else(|| {
            let mend = match self.0.is_empty() {
                true => "give it in files, with the id from POST /v1/files".into(),
                false => suggest(name, self.iter().map(|(name, _)| name)),
            };
            format!("the job has no file `{}`; {mend}", excerpt(name))
        })
    }
}

/// A name from `files`, and the field that it stands in.
pub struct FileName {
    field: String,
    name: String,
}

impl FileName {
    fn new(name: &str, field: String) -> FileName {
        FileName { field, name: name.trim().to_owned() }
    }

    fn find<'a>(&self, files: &'a Files) -> Result<&'a FileInfo, Invalid> {
        files.get(&self.name).map_err(|why| Invalid::new(&self.field, why))
    }
}

pub enum UploadSpec {
    File(FileName),
    Multipart(Vec<FieldSpec>),
}

pub struct FieldSpec {
    name: String,
    filename: Option<String>,
    content_type: Option<String>,
    value: ValueSpec,
}

enum ValueSpec {
    Text(Formula<Template>),
    File(FileName),
}

impl UploadSpec {
    pub fn of_file(name: &str, field: String) -> UploadSpec {
        UploadSpec::File(FileName::new(name, field))
    }

    pub fn of_form(fields: &[MultipartFields], field: &str, compiler: &mut Compiler) -> Result<UploadSpec, Invalid> {
        require(fields.len() <= MAX_FIELDS, field, "may hold at most 100 fields")?;
        let compile = |(index, given)| FieldSpec::compile(given, &format!("{field}[{index}]"), compiler);
        fields.iter().enumerate().map(compile).collect::<Result<_, _>>().map(UploadSpec::Multipart)
    }

    pub fn sends(&self, name: &str) -> bool {
        match self {
            UploadSpec::File(file) => file.name == name,
            UploadSpec::Multipart(fields) => {
                fields.iter().any(|field| matches!(&field.value, ValueSpec::File(file) if file.name == name))
            }
        }
    }

    /// Whether the job has every file that this sends.
    pub fn check(&self, files: &Files) -> Result<(), Invalid> {
        match self {
            UploadSpec::File(name) => name.find(files).map(drop),
            UploadSpec::Multipart(fields) => fields.iter().try_for_each(|field| match &field.value {
                ValueSpec::Text(_) => Ok(()),
                ValueSpec::File(name) => name.find(files).map(drop),
            }),
        }
    }

    /// Also sets the content type in the request's own `headers`, unless they have one that fits.
    pub fn render(&self, scope: &Scope, files: &Files, headers: &mut HeaderMap) -> Result<Payload, Failure> {
        let find = |name: &FileName| {
            name.find(files).cloned().map_err(|invalid| ErrorCode::ExpressionError.because(invalid.to_string()))
        };
        let fields = match self {
            UploadSpec::Multipart(fields) => fields,
            UploadSpec::File(name) => {
                let file = find(name)?;
                if let Ok(content_type) = HeaderValue::try_from(&file.content_type) {
                    headers.entry(CONTENT_TYPE).or_insert(content_type);
                }
                return Ok(Payload::File(Box::new(file)));
            }
        };
        // The boundary is chosen, and added to the type, when the body is sent.
        let given_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
        if given_type.is_none_or(|given| given.type_() != mime::MULTIPART || given.get_param(mime::BOUNDARY).is_some())
        {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("multipart/form-data"));
        }
        let mut bytes_left = MAX_RENDERED_BYTES;
        let render = |FieldSpec { name, filename, content_type, value }: &FieldSpec| {
            let (mut filename, mut content_type) = (filename.clone(), content_type.clone());
            let value = match value {
                ValueSpec::Text(template) => {
                    let text = template.text(scope)?;
                    spend(&mut bytes_left, &text, template)?;
                    FormValue::Text(text)
                }
                ValueSpec::File(name) => {
                    let file = find(name)?;
                    filename.get_or_insert_with(|| file.name.clone());
                    content_type.get_or_insert_with(|| file.content_type.clone());
                    FormValue::File(file)
                }
            };
            Ok(FormField { name: name.clone(), filename, content_type, value })
        };
        fields.iter().map(render).collect::<Result<_, _>>().map(Payload::Multipart)
    }
}

impl FieldSpec {
    fn compile(given: &MultipartFields, field: &str, compiler: &mut Compiler) -> Result<FieldSpec, Invalid> {
        let within = |name: &str| format!("{field}.{name}");
        // The name is written between quotes as it is.
        let is_plain = !given.name.chars().any(|letter| letter.is_control() || matches!(letter, '"' | '\\'));
        let message = "takes 1 to 255 bytes, with no quote, backslash or control character";
        require(is_plain && (1..=255).contains(&given.name.len()), &within("name"), message)?;
        let value = match (&given.text, &given.file) {
            (Some(text), None) => {
                ValueSpec::Text(compiler.template(text, within("text"), Moment::Request, IfAbsent::Fails)?)
            }
            (None, Some(name)) => ValueSpec::File(FileName::new(name, within("file"))),
            _ => return Err(Invalid::new(field, "takes one of text and file")),
        };
        let filename = given.filename.as_deref().map(|name| file::check_name(name, &within("filename")));
        let content_type =
            given.content_type.as_deref().map(|text| file::check_content_type(text, &within("content_type")));
        Ok(FieldSpec {
            name: given.name.clone(),
            filename: filename.transpose()?,
            content_type: content_type.transpose()?,
            value,
        })
    }
}
