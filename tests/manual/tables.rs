// SPDX-License-Identifier: GPL-2.0

//! Reads the tables of a page.

use super::{matches, read};

/// The rows of every table whose first column has this `heading`. No cell may be missing or empty.
pub fn rows(page: &str, heading: &str) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for block in read(format!("Documentation/{page}")).split("\n\n") {
        let mut lines = block.lines().map(|line| {
            let cells = line.trim_matches('|').split('|');
            Vec::from_iter(cells.map(|cell| cell.trim().to_owned()))
        });
        let Some(headings) = lines.next().filter(|cells| cells[0] == heading) else {
            continue;
        };
        for row in lines.skip(1) {
            let complete = row.len() == headings.len() && !row.iter().any(String::is_empty);
            assert!(complete, "{page}: {row:?} does not fill {headings:?}");
            rows.push(row);
        }
    }
    rows
}

/// The code spans in that column.
pub fn quoted(page: &str, heading: &str) -> Vec<String> {
    let spans = |row: &Vec<String>| matches("`` (.+?) ``|`([^`]+)`", &row[0]);
    let rows = rows(page, heading);
    rows.iter().flat_map(spans).collect()
}
