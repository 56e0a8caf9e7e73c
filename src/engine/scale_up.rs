//! The handler of PlanScaleUp.

use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::decide::scale;
use landfall_core::manifest::{Invalid, node_groups, text};

use super::requests::ParsedJob;
use super::{CallError, Engine};
use crate::proto::{GroupAddition, NodeGroup, PlanScaleUpRequest, PlanScaleUpResponse, QueuedJob};

impl Engine {
    pub fn plan_scale_up(
        &self,
        request: PlanScaleUpRequest,
        budget: &Budget,
    ) -> Result<PlanScaleUpResponse, CallError> {
        let PlanScaleUpRequest { workload, topology, candidates, freshness, what_if, groups } = request;
        let entries = groups.into_iter().enumerate().map(|(index, group)| entry(index, group, budget));
        let entries: Vec<_> = entries.try_collect().map_err(|invalid| CallError::of_reader(invalid, budget))?;
        let given = node_groups::read(&entries, "groups")?;
        let groups = if given.is_empty() { &self.settings.node_groups } else { &given };

        let (revision, snapshot_info) = self.view(freshness)?;
        let job = QueuedJob { workload, topology, candidates };
        let parsed = ParsedJob::new(self, &revision.snapshot, job, what_if, budget)?;
        let plan = scale::plan(&parsed.query(), groups)?;

        let encoder = self.encoder(&plan.cluster);
        let placement = encoder.placement(plan.placement, snapshot_info.clone());
        let additions = plan.additions.into_iter().map(|(group, nodes)| GroupAddition { group: group.into(), nodes });
        Ok(PlanScaleUpResponse {
            snapshot: Some(snapshot_info),
            warnings: placement.warnings.clone(),
            fits: placement.fits,
            additions: additions.collect(),
            price: plan.price,
            placement: Some(placement),
            groups: plan.assessments.into_iter().map(|assessment| encoder.assessment(assessment)).collect(),
        })
    }
}

/// A request's group in the form that a node-groups file has, so that both get the same checks.
fn entry(index: usize, group: NodeGroup, budget: &Budget) -> Result<node_groups::Entry, Invalid> {
    let NodeGroup { name, template, max_nodes, price } = group;
    let field = format!("groups[{index}].template");
    let documents = text::documents_within(&template, budget).map_err(|error| Invalid::new(&field, error))?;
    let template = documents.into_iter().at_most_one().map_err(|_| Invalid::new(&field, "must be one Node"))?;
    Ok(node_groups::Entry { name, template: template.unwrap_or_default(), max_nodes, price })
}
