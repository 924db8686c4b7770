//! Finding the datacenters that the config names.

use std::collections::HashMap;

use cloudgate_http::ErrorClass;

use crate::{ApiError, Reference};

/// More than a vCenter allows, so that only a loop of parents reaches it.
const MAX_DEPTH: usize = 100;

/// An object's name and parent.
pub type Tree = HashMap<Reference, (String, Option<Reference>)>;

/// `start`, and then each object above it.
pub fn lineage<'a>(tree: &'a Tree, start: &'a Reference) -> impl Iterator<Item = &'a Reference> {
    std::iter::successors(Some(start), |object| tree.get(*object)?.1.as_ref()).take(MAX_DEPTH)
}

/// `wanted` is a name, a path through folders, or a reference such as `Datacenter:datacenter-3`.
pub fn find(tree: &Tree, root: &Reference, wanted: &str) -> Result<Reference, ApiError> {
    let parts = Vec::from_iter(wanted.rsplit('/').filter(|part| !matches!(*part, "" | ".")));
    let is_meant = |datacenter: &&Reference| {
        let path = lineage(tree, datacenter).filter(|object| *object != root);
        let names = Vec::from_iter(path.map(|object| tree.get(object).map_or("", |(name, _)| name)));
        let is_named = if wanted.contains('/') { names == parts } else { names.first() == Some(&wanted) };
        is_named || datacenter.to_string() == wanted
    };
    let found = Vec::from_iter(tree.keys().filter(|object| object.kind == "Datacenter").filter(is_meant));
    let problem = match found.as_slice() {
        [only] => return Ok((*only).clone()),
        [] => "does not exist, or the user may not see it",
        _ => "is the name of several; give its path",
    };
    Err(ApiError::new(ErrorClass::Misconfigured, format!("the datacenter {wanted:?} {problem}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datacenter_is_found_by_name_path_or_reference() {
        let at = |id: &str| Reference {
            kind: if id.starts_with('d') { "Datacenter" } else { "Folder" }.into(),
            id: id.into(),
        };
        let tree = [("f", "eu", "root"), ("d1", "main", "root"), ("d2", "main", "f"), ("d3", "lab", "f")];
        let tree = tree.map(|(id, name, parent)| (at(id), (name.into(), Some(at(parent))))).into();
        let found = |wanted| find(&tree, &at("root"), wanted).map_or_else(|error| error.message, |it| it.id);
        let wanted = ["lab", "/main", "eu/main", "/eu/main/", "Datacenter:d2"];
        assert_eq!(wanted.map(found), ["d3", "d1", "d2", "d2", "d2"]);
        assert!(found("main").contains("several") && found("eu").contains("does not exist"));
    }
}
