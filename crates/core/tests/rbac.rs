//! The RBAC rules under `deploy/` are made from the registry of kinds. `UPDATE_RBAC=1` makes this test rewrite them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use itertools::Itertools;
use landfall_core::model::Kind;

/// One rule for each API group, in the registry's order, and then one for each kind that is read by name.
fn rules() -> String {
    let mut text = String::new();
    let (by_name, whole): (Vec<_>, Vec<_>) = Kind::watched().partition(|kind| kind.info().only_name().is_some());
    for group in whole.iter().map(|kind| kind.group()).unique() {
        writeln!(text, "  - apiGroups: [{group:?}]\n    resources:").unwrap();
        for kind in whole.iter().filter(|kind| kind.group() == group) {
            writeln!(text, "      - {}", kind.info().plural).unwrap();
        }
        writeln!(text, "    verbs: [list, watch]").unwrap();
    }
    for info in by_name.into_iter().map(Kind::info) {
        writeln!(text, "  - apiGroups: [{:?}]\n    resources: [{}]", info.group(), info.plural).unwrap();
        writeln!(text, "    resourceNames: [{}]\n    verbs: [list, watch]", info.only_name().unwrap()).unwrap();
    }
    text
}

#[test]
fn the_roles_grant_exactly_the_kinds_that_are_watched() {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy");

    // In each file the rules come last, after this line.
    for (file, heading) in [("cluster-role.yaml", "\nrules:\n"), ("helm/landfall/files/roles.yaml", "\nreader:\n")] {
        let path = deploy.join(file);
        let text = fs::read_to_string(&path).unwrap();
        let (preamble, found) = text.split_once(heading).unwrap();

        if env::var_os("UPDATE_RBAC").is_some() {
            fs::write(&path, [preamble, heading, &rules()].concat()).unwrap();
        } else {
            assert_eq!(found, rules(), "deploy/{file} is out of date: run this test with UPDATE_RBAC=1");
        }
    }
}
