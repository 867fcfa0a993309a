//! Reading rows into types. A statement's columns are read from left to right, so a tuple mirrors its `SELECT`.

use bytes::Bytes;
use serde_json::value::RawValue;
use sqlx::postgres::PgRow;
use sqlx::{Decode, Postgres, Row as _};

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::feed::Cursor;
use crate::domain::job::Asker;
use crate::domain::keywords::{DeliveryState, EventType, State};
use crate::domain::upstream::Lane;
use crate::store::{Result, StoreError};

/// A value as SQLite gives it.
#[derive(Default)]
pub enum Cell {
    #[default]
    Null,
    Int(i64),
    /// Text, or a blob.
    Bytes(Vec<u8>),
}

pub enum RawRow {
    Sqlite(Vec<Cell>),
    Postgres(PgRow),
}

impl RawRow {
    /// Fails unless `T` takes exactly the row's columns.
    pub fn decode<T: FromRow>(self) -> Result<T> {
        let width = match &self {
            RawRow::Sqlite(row) => row.len(),
            RawRow::Postgres(row) => row.len(),
        };
        let mut row = Row { raw: self, next: 0 };
        let value = row.read()?;
        if row.next != width {
            return Err(StoreError::rejected(format!("a row has {width} columns, and {} were read", row.next)));
        }
        Ok(value)
    }
}

pub struct Row {
    raw: RawRow,
    next: usize,
}

impl Row {
    /// Takes as many of the next columns as `T` needs.
    pub fn read<T: FromRow>(&mut self) -> Result<T> {
        T::from_row(self)
    }

    fn next_cell<T: SqlType>(&mut self) -> Result<Option<T>> {
        let column = self.next;
        self.next += 1;
        let misfit = || StoreError::rejected(format!("column {} of a row is missing, or of another type", column + 1));
        match &mut self.raw {
            RawRow::Sqlite(cells) => match cells.get_mut(column).map(std::mem::take).ok_or_else(misfit)? {
                Cell::Null => Ok(None),
                cell => T::from_cell(cell).map(Some).ok_or_else(misfit),
            },
            RawRow::Postgres(row) => Ok(row.try_get(column)?),
        }
    }
}

/// A value that is read from one column, or from several that stand side by side.
pub trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Result<Self>;
}

/// The three types that columns have.
pub trait SqlType: for<'r> Decode<'r, Postgres> + sqlx::Type<Postgres> {
    fn from_cell(cell: Cell) -> Option<Self>;
}

impl SqlType for i64 {
    fn from_cell(cell: Cell) -> Option<i64> {
        if let Cell::Int(number) = cell { Some(number) } else { None }
    }
}

impl SqlType for String {
    fn from_cell(cell: Cell) -> Option<String> {
        String::from_utf8(Vec::from_cell(cell)?).ok()
    }
}

impl SqlType for Vec<u8> {
    fn from_cell(cell: Cell) -> Option<Vec<u8>> {
        if let Cell::Bytes(bytes) = cell { Some(bytes) } else { None }
    }
}

/// A value that is stored in one column. Read it as an `Option` where the column may be null.
pub trait Column: Sized {
    type Stored: SqlType;

    fn from_stored(stored: Self::Stored) -> Result<Self>;
}

impl<T: Column> FromRow for Option<T> {
    fn from_row(row: &mut Row) -> Result<Option<T>> {
        row.next_cell()?.map(T::from_stored).transpose()
    }
}

impl<T: Column> FromRow for T {
    fn from_row(row: &mut Row) -> Result<T> {
        row.read::<Option<T>>()?.ok_or_else(|| StoreError::rejected(format!("column {} of a row is null", row.next)))
    }
}

macro_rules! columns {
    ($($type:ty: $stored:ty => $convert:expr;)+) => {$(
        impl Column for $type {
            type Stored = $stored;

            fn from_stored(stored: $stored) -> Result<Self> {
                let convert: fn($stored) -> Result<Self> = $convert;
                convert(stored)
            }
        }
    )+};
}

columns! {
    i64: i64 => Ok;
    usize: i64 => |number| number.try_into().map_err(StoreError::rejected);
    Time: i64 => |micros| Ok(Time(micros));
    Cursor: i64 => |number| Ok(Cursor(number));
    EventType: String => |word| word.parse().map_err(StoreError::rejected);
    String: String => Ok;
    Lane: String => |name| Ok(Lane(name.into()));
    State: String => |word| word.parse().map_err(StoreError::rejected);
    Asker: String => |word| word.parse().map_err(StoreError::rejected);
    DeliveryState: String => |word| word.parse().map_err(StoreError::rejected);
    Box<RawValue>: String => |json| RawValue::from_string(json).map_err(StoreError::rejected);
    Vec<u8>: Vec<u8> => Ok;
    Bytes: Vec<u8> => |bytes| Ok(bytes.into());
}

/// From the columns `id` and `salt`.
impl FromRow for JobId {
    fn from_row(row: &mut Row) -> Result<JobId> {
        let (key, salt) = row.read()?;
        Ok(JobId { key, salt })
    }
}

macro_rules! tuples {
    ($(($($member:ident),+))+) => {$(
        impl<$($member: FromRow),+> FromRow for ($($member,)+) {
            fn from_row(row: &mut Row) -> Result<Self> {
                Ok(($(row.read::<$member>()?,)+))
            }
        }
    )+};
}

tuples! { (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, F) (A, B, C, D, E, F, G) }

/// The rows that came back, if they were asked for, and how many rows were changed.
#[derive(Default)]
pub struct StatementOutput {
    pub rows: Vec<RawRow>,
    pub changed: u64,
}
