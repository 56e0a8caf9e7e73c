//! Kueue's Workload, which stands for the pods of the job that it was made for.

use smol_str::ToSmolStr;

use super::document::Document;
use crate::manifest::{Invalid, Workload};
use crate::model::kueue::PodSetTopology;
use crate::model::{Text, names};

pub fn workload(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    for entry in document.root().get("spec/podSets").required()?.items()? {
        let name = entry.get("name").read::<Option<Text>>()?.unwrap_or_else(|| "main".into());
        let count = entry.get("count").count()?.unwrap_or(1);
        let mut set = entry.get("template").template(&owner, &name, count, workload)?;
        set.min_count = entry.get("minCount").count()?;

        // A job has these as annotations of its template.
        let topology: PodSetTopology = entry.get("topologyRequest").read()?;
        let annotations = [
            ("required-topology", topology.required),
            ("preferred-topology", topology.preferred),
            ("unconstrained-topology", topology.unconstrained.to_smolstr()),
            ("slice-required-topology", topology.pod_set_slice_required_topology),
            ("slice-size", topology.pod_set_slice_size.to_smolstr()),
            ("group-name", topology.pod_set_group_name),
        ];
        for (name, value) in annotations.into_iter().filter(|(_, value)| !["", "false", "0"].contains(&value.as_str()))
        {
            set.pod.metadata.annotate(&format!("{}{name}", names::KUEUE_POD_SET), value);
        }
        workload.pod_sets.push(set);
    }
    Ok(())
}
