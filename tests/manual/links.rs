// SPDX-License-Identifier: GPL-2.0

//! Every relative link in the README and the manual leads to a file, and to a heading if it names one.

use super::{files, matches, read, top};
use std::path::Path;

/// The text outside fenced code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings. It numbers those that repeat.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in matches(r"(?m)^#+ (.+)$", &prose(page)) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
        anchors.push(anchor);
    }
    anchors
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.parent().unwrap().join(file),
    };
    target.exists() && (anchor.is_empty() || anchors(&read(target)).iter().any(|it| it == anchor))
}

#[test]
fn relative_links_resolve() {
    let mut pages = files(&top().join("Documentation"), "md");
    pages.push(top().join("README.md"));
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages {
        // A link with a colon has a scheme, and so is not relative.
        for link in matches(r"\]\(([^):\s]+)\)", &prose(&read(&page))) {
            count += 1;
            if !resolves(&page, &link) {
                let name = page.strip_prefix(top()).unwrap().display();
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(count > 0, "no link was found");
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn headings_get_the_anchors_of_github() {
    let page = "# The peer's `ib_mtu`, again\n```sh\n# A comment\n```\n## Pools\n### Pools\n";
    assert_eq!(
        anchors(page),
        ["the-peers-ib_mtu-again", "pools", "pools-1"]
    );
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = top().join("Documentation/troubleshooting.md");
    assert!(resolves(&page, "#codes"));
    assert!(!resolves(&page, "#no-such-heading"));
    assert!(!resolves(&page, "limits.md#codes"));
    assert!(!resolves(&page, "no-such-page.md"));
}
