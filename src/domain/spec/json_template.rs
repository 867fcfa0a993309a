//! JSON whose strings are templates: a request's body, a submit's `fill`, and a job's `output`.

use super::formula::{Compiler, Formula, IfAbsent, Moment};
use crate::domain::input::{Invalid, compact, require};
use crate::domain::keywords::Failure;
use crate::expression::{Scope, Template};
use crate::formats::json::{Json, Kind};

/// Bounds the work of compiling and rendering one query or body.
pub const MAX_PIECES: usize = 1000;
/// What all the templates of one body may add up to.
pub const MAX_RENDERED_BYTES: usize = 16 << 20;
const MAX_OUTPUT_BYTES: usize = 64 * 1024;

pub enum JsonTemplate {
    Fixed(Json),
    Text(Formula<Template>),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

/// What becomes of an object whose members are all left out.
#[derive(Clone, Copy, PartialEq)]
pub enum Emptied {
    Stays,
    IsLeftOut,
}

/// Takes the length of `text` off the bytes that a body may still grow by.
pub fn spend(bytes_left: &mut usize, text: &str, template: &Formula<Template>) -> Result<(), Failure> {
    *bytes_left =
        bytes_left.checked_sub(text.len()).ok_or_else(|| template.failure("makes the body larger than 16 MiB"))?;
    Ok(())
}

fn object_text(members: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{value}", Json::string(name.as_ref()).text()));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

impl JsonTemplate {
    pub fn compile(json: Json, field: String, absent: IfAbsent, compiler: &mut Compiler) -> Result<Self, Invalid> {
        Self::compile_piece(json, field, absent, compiler, &mut 0)
    }

    fn compile_piece(
        json: Json,
        field: String,
        absent: IfAbsent,
        compiler: &mut Compiler,
        pieces: &mut usize,
    ) -> Result<Self, Invalid> {
        *pieces += 1;
        require(*pieces <= MAX_PIECES, &field, "a body with templates may hold at most 1,000 values")?;
        if !json.text().contains("{{") {
            return Ok(JsonTemplate::Fixed(json));
        }
        let mut piece = |json, field| Self::compile_piece(json, field, absent, compiler, pieces);
        Ok(match json.kind() {
            Kind::Array => JsonTemplate::List(
                json.items()
                    .enumerate()
                    .map(|(index, item)| piece(item, format!("{field}[{index}]")))
                    .collect::<Result<_, _>>()?,
            ),
            Kind::Object => JsonTemplate::Object(
                json.members()
                    .map(|(name, member)| Ok((name.to_string(), piece(member, format!("{field}.{name}"))?)))
                    .collect::<Result<_, Invalid>>()?,
            ),
            _ => JsonTemplate::Text(compiler.template(
                &json.as_str().unwrap_or_default(),
                field,
                Moment::Request,
                absent,
            )?),
        })
    }

    /// `None` where an object's member is to be left out.
    pub fn render_member(
        &self,
        scope: &Scope,
        emptied: Emptied,
        bytes_left: &mut usize,
    ) -> Result<Option<String>, Failure> {
        match self {
            JsonTemplate::Text(template) => {
                let Some(json) = template.value(scope)?.and_then(|value| value.to_json()) else { return Ok(None) };
                spend(bytes_left, json.text(), template)?;
                Ok(Some(json.text().to_owned()))
            }
            JsonTemplate::Object(_) if emptied == Emptied::IsLeftOut => {
                Ok(Some(self.render(scope, emptied, bytes_left)?).filter(|text| text != "{}"))
            }
            _ => self.render(scope, emptied, bytes_left).map(Some),
        }
    }

    pub fn render(&self, scope: &Scope, emptied: Emptied, bytes_left: &mut usize) -> Result<String, Failure> {
        match self {
            JsonTemplate::Fixed(json) => Ok(json.text().to_owned()),
            JsonTemplate::Text(template) => {
                self.render_member(scope, emptied, bytes_left)?.ok_or_else(|| template.failure("is undefined or null"))
            }
            JsonTemplate::List(items) => {
                let items = items.iter().map(|item| item.render(scope, emptied, bytes_left));
                Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(",")))
            }
            JsonTemplate::Object(members) => {
                let mut rendered = Vec::new();
                for (name, member) in members {
                    rendered.extend(member.render_member(scope, emptied, bytes_left)?.map(|value| (name, value)));
                }
                Ok(object_text(rendered))
            }
        }
    }
}

/// The values that a job shows once it has succeeded.
pub struct Output {
    members: Vec<(String, JsonTemplate)>,
    pub reads_parts: bool,
}

impl Output {
    pub fn compile(json: &Json, compiler: &mut Compiler) -> Result<Output, Invalid> {
        require(json.kind() == Kind::Object, "output", "must be an object of templates")?;
        let mut pieces = 0;
        let mut members = Vec::new();
        for (name, member) in json.members() {
            let field = format!("output.{name}");
            members.push((
                name.to_string(),
                JsonTemplate::compile_piece(member, field, IfAbsent::IsIgnored, compiler, &mut pieces)?,
            ));
        }
        Ok(Output { members, reads_parts: compiler.reads_parts })
    }

    /// A member that is undefined, cannot be rendered or does not fit is left out. With none left there is no output.
    pub fn render(&self, scope: &Scope) -> Option<Json> {
        let mut bytes_left = MAX_OUTPUT_BYTES - "{}".len();
        let mut members = Vec::new();
        for (name, template) in &self.members {
            let rendered = template.render_member(scope, Emptied::Stays, &mut MAX_RENDERED_BYTES.clone());
            let Some(value) = rendered.ok().flatten().and_then(|text| Json::parse(text.into())) else { continue };
            let value = compact(&value).text().to_owned();
            if let Some(left) = bytes_left.checked_sub(Json::string(name).text().len() + ":,".len() + value.len()) {
                bytes_left = left;
                members.push((name, value));
            }
        }
        Json::parse(object_text(members).into()).filter(|output| !output.is_blank())
    }
}
