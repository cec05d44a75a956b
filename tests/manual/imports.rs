// SPDX-License-Identifier: GPL-2.0

//! Imports point one way, as `dev/architecture.md` says: between the layers, and between `lnd`'s files.

use super::{files, read, top};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::{Item, UseTree};

/// A module's path from the crate's root.
type Module = Vec<String>;

fn module_of(file: &Path) -> Module {
    let file = file
        .strip_prefix(top().join("rust"))
        .unwrap()
        .with_extension("");
    let names = file.iter().map(|name| name.to_string_lossy().into_owned());
    names.filter(|name| name != "mod").collect()
}

/// Adds all that `tree` names, starting from `path`.
fn resolve(mut path: Module, tree: &UseTree, found: &mut Vec<Module>) {
    match tree {
        UseTree::Path(step) => {
            match step.ident.to_string().as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                name => path.push(name.to_owned()),
            }
            resolve(path, &step.tree, found);
        }
        UseTree::Group(group) => {
            (group.items.iter()).for_each(|tree| resolve(path.clone(), tree, found))
        }
        UseTree::Name(name) => found.push([path, vec![name.ident.to_string()]].concat()),
        UseTree::Rename(_) | UseTree::Glob(_) => found.push(path),
    }
}

/// Each file of the layers, with the others that it imports from.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let layers = ["lnd", "lnet", "proto", "rdma", "support"];
    let all = layers
        .map(|layer| files(&top().join("rust").join(layer), "rs"))
        .concat();
    let modules: BTreeSet<_> = all.iter().map(|file| module_of(file)).collect();
    let of_file = |file: &_| {
        let (own, mut found) = (module_of(Path::new(file)), Vec::new());
        for item in syn::parse_file(&read(file)).unwrap().items {
            if let Item::Use(item) = item {
                resolve(own.clone(), &item.tree, &mut found);
            }
        }
        let holder = |path: Module| {
            modules
                .iter()
                .rfind(|&module| path.starts_with(module))
                .cloned()
        };
        let others = found
            .into_iter()
            .filter_map(holder)
            .filter(|other| *other != own)
            .collect();
        (own, others)
    };
    all.iter().map(of_file).collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    for (module, used) in imports() {
        let allowed: &[&str] = match module[0].as_str() {
            "lnd" => &["lnet", "proto", "rdma", "support"],
            "lnet" | "rdma" => &["support"],
            _ => &[],
        };
        for other in used.iter().filter(|other| other[0] != module[0]) {
            assert!(
                allowed.contains(&other[0].as_str()),
                "{module:?} uses {other:?}"
            );
        }
    }
}

#[test]
fn the_files_of_lnd_import_in_no_circle() {
    let mut left = imports();
    left.retain(|module, _| module[0] == "lnd");
    assert!(left
        .values()
        .flatten()
        .any(|other| left.contains_key(other)));
    while let Some(lowest) =
        (left.iter()).find(|(_, used)| used.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(&lowest.0.clone());
    }
    assert!(left.is_empty(), "a circle among {:?}", left.keys());
}
