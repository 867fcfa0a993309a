//! Going through a table in pages that fit in memory.

use crate::store::db::row::FromRow;
use crate::store::db::sql::{Param, Tx};
use crate::store::{Result, StoreError};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: i64 = 8 << 20;

pub struct PagedTable {
    name: &'static str,
    /// The first column of its primary key. Rows that share a key stay in one page.
    key: &'static str,
    /// Lower than any row's key, and of the same type.
    start: PageKey,
    /// An expression for how many bytes of a row the step reads.
    size: &'static str,
}

#[derive(Clone)]
enum PageKey {
    Number(i64),
    Text(String),
}

/// The rows for which `key > $1 AND key <= $2`.
pub struct RowPage {
    after: PageKey,
    last: PageKey,
    pub rows: usize,
    bytes: usize,
}

impl PageKey {
    fn param(&self) -> Param<'_> {
        match self {
            PageKey::Number(number) => (*number).into(),
            PageKey::Text(text) => text.into(),
        }
    }
}

impl PagedTable {
    pub const fn by_number(name: &'static str, key: &'static str, size: &'static str) -> PagedTable {
        PagedTable { name, key, start: PageKey::Number(i64::MIN), size }
    }

    pub const fn by_text(name: &'static str, key: &'static str, size: &'static str) -> PagedTable {
        PagedTable { name, key, start: PageKey::Text(String::new()), size }
    }

    /// `after` is the [`RowPage::last_key`] of the page before. Gives `None` past the end of the table.
    pub async fn page_after(&self, tx: &mut Tx<'_>, after: Option<&str>) -> Result<Option<RowPage>> {
        let PagedTable { name, key, size, .. } = self;
        let after = after.map_or_else(|| Ok(self.start.clone()), |text| self.parse_key(text))?;
        let sql = format!(
            "SELECT CAST({key} AS text) AS row_key, CAST(coalesce({size}, 0) AS bigint) FROM {name} \
             WHERE {key} > $1 ORDER BY {key} LIMIT {PAGE_ROWS}"
        );
        let (mut last, mut rows, mut bytes) = (None, 0, 0);
        for (key, size) in tx.query::<(String, i64)>(&sql, &[after.param()]).await? {
            last = Some(key);
            rows += 1;
            bytes += size;
            if bytes > PAGE_BYTES {
                break;
            }
        }
        last.map(|last| Ok(RowPage { after, last: self.parse_key(&last)?, rows, bytes: bytes as usize })).transpose()
    }

    /// The rows of this page and of all that follow it.
    pub async fn count_from(&self, tx: &mut Tx<'_>, page: &RowPage) -> Result<usize> {
        tx.query_one(&format!("SELECT count(*) FROM {} WHERE {} > $1", self.name, self.key), &[page.after.param()])
            .await
    }

    fn parse_key(&self, text: &str) -> Result<PageKey> {
        match self.start {
            PageKey::Number(_) => text.parse().map(PageKey::Number).map_err(StoreError::rejected),
            PageKey::Text(_) => Ok(PageKey::Text(text.into())),
        }
    }
}

impl RowPage {
    /// The values of `$1` and `$2`.
    pub fn bounds(&self) -> [Param<'_>; 2] {
        [self.after.param(), self.last.param()]
    }

    /// Runs a `SELECT` over the page, with the time to read it over a slow link.
    pub async fn read<T: FromRow>(&self, tx: &mut Tx<'_>, sql: &str) -> Result<Vec<T>> {
        tx.expect_bytes(self.bytes);
        tx.query(sql, &self.bounds()).await
    }

    pub fn last_key(&self) -> String {
        match &self.last {
            PageKey::Number(number) => number.to_string(),
            PageKey::Text(text) => text.clone(),
        }
    }
}
