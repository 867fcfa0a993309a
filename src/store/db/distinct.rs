//! Finding the few distinct values among the many entries of an index.

/// The distinct values of an indexed column, found by hopping along the index instead of reading all of it.
pub fn distinct(table: &str, column: &str, indexed: &str) -> String {
    distinct_from(table, column, indexed, "")
}

/// The same, from the first value that meets `start`, which begins with `AND`.
pub fn distinct_from(table: &str, column: &str, indexed: &str, start: &str) -> String {
    let first =
        |after: &str| format!("(SELECT {column} FROM {table} WHERE {indexed} {after} ORDER BY {column} LIMIT 1)");
    let start = first(start);
    let next = first(&format!("AND {column} > hops.value"));
    format!("WITH RECURSIVE hops(value) AS (SELECT {start} UNION ALL SELECT {next} FROM hops WHERE value IS NOT NULL)")
}
