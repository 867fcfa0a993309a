//! The values that go into a statement.

use crate::base::time::Time;

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Blob(Option<&'a [u8]>),
}

impl Param<'_> {
    pub(super) fn bytes(&self) -> usize {
        match self {
            Param::Text(Some(text)) => text.len(),
            Param::Blob(Some(bytes)) => bytes.len(),
            _ => size_of::<i64>(),
        }
    }
}

macro_rules! param_from {
    ($($kind:ident: $type:ty => $convert:expr;)+) => {$(
        impl<'a> From<$type> for Param<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$type>> for Param<'a> {
            fn from(value: Option<$type>) -> Self {
                Param::$kind(value.map($convert))
            }
        }
    )+};
}

param_from! {
    Int: i64 => i64::from;
    Int: u32 => i64::from;
    Int: bool => i64::from;
    Int: Time => |time| time.0;
    Text: &'a str => |text| text;
    Text: &'a String => String::as_str;
    Blob: &'a [u8] => |bytes| bytes;
    Blob: &'a Vec<u8> => Vec::as_slice;
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::store::db::values::Param::from($value)),*] };
}
pub(in crate::store) use params;

/// The parameters of a statement that is put together piece by piece.
#[derive(Default)]
pub struct Parameters<'a>(Vec<Param<'a>>);

impl<'a> Parameters<'a> {
    /// Gives what stands for the value in the statement.
    pub fn add(&mut self, value: impl Into<Param<'a>>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }
}

impl<'a> std::ops::Deref for Parameters<'a> {
    type Target = [Param<'a>];

    fn deref(&self) -> &[Param<'a>] {
        &self.0
    }
}

/// The table `v` of a batch statement. Its first column is never null.
pub struct Rows<'a> {
    pub(in crate::store) columns: &'static str,
    pub(in crate::store) width: usize,
    pub(in crate::store) values: Vec<Param<'a>>,
}

impl<'a> Rows<'a> {
    pub fn new<const N: usize>(columns: &'static str, rows: impl IntoIterator<Item = [Param<'a>; N]>) -> Rows<'a> {
        Rows { columns, width: N, values: rows.into_iter().flatten().collect() }
    }

    pub fn ids(ids: impl IntoIterator<Item = i64>) -> Rows<'a> {
        Rows::new("id", ids.into_iter().map(|id| params![id]))
    }
}
