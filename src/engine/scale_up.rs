//! The handler for scale-up plans.

use itertools::Itertools;
use landfall_core::cancellation::Cancellation;
use landfall_core::decide::scale::{self, Assessment, Gap, GapKind, ScaleUp};
use landfall_core::manifest::{Invalid, node_groups, text};

use super::jobs::ParsedJob;
use super::responses::{count, jobs};
use super::{CallError, Engine};
use crate::proto::{
    GroupAddition, GroupAssessment, NodeGroup, PlanScaleUpRequest, PlanScaleUpResponse, QueuedJob, TemplateGap,
    template_gap,
};

impl Engine {
    pub fn plan_scale_up(
        &self,
        request: PlanScaleUpRequest,
        cancellation: &Cancellation,
    ) -> Result<PlanScaleUpResponse, CallError> {
        let PlanScaleUpRequest { workload, topology, candidates, freshness, what_if, groups } = request;
        let entries: Vec<_> = groups.into_iter().enumerate().map(entry).try_collect()?;
        let (given, (revision, info)) = (node_groups::read(&entries, "groups")?, self.view(freshness)?);
        let parsed = ParsedJob::new(self, &revision.snapshot, QueuedJob { workload, topology, candidates }, what_if)?;
        let groups = if given.is_empty() { &self.settings.node_groups } else { &given };
        let ScaleUp { additions, price, placement, cluster, assessments } =
            scale::plan(&parsed.job(), groups, cancellation)?;
        let placement = jobs::placement(placement, &cluster.nodes, info);
        Ok(PlanScaleUpResponse {
            snapshot: Some(info),
            warnings: placement.warnings.clone(),
            fits: placement.fits,
            additions: additions
                .into_iter()
                .map(|(group, nodes)| GroupAddition { group: group.into(), nodes })
                .collect(),
            price,
            placement: Some(placement),
            groups: assessments.into_iter().map(Into::into).collect(),
        })
    }
}

fn entry(
    (at, NodeGroup { name, template, max_nodes, price }): (usize, NodeGroup),
) -> Result<node_groups::Entry, Invalid> {
    let refuse = |problem: &dyn std::fmt::Display| Invalid::new(format_args!("groups[{at}].template"), problem);
    let documents = text::documents(&template).map_err(|error| refuse(&error))?;
    let template = documents.into_iter().at_most_one().map_err(|_| refuse(&"must be one Node"))?.unwrap_or_default();
    Ok(node_groups::Entry { name, template, max_nodes, price })
}

impl From<Assessment> for GroupAssessment {
    fn from(it: Assessment) -> Self {
        Self {
            name: it.name.into(),
            live_nodes: count(it.live_nodes),
            can_help: it.useful_nodes > 0,
            reason: it.reason,
            blockers: it.blockers.into_iter().map(Into::into).collect(),
            gaps: it.gaps.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Gap> for TemplateGap {
    fn from(gap: Gap) -> Self {
        let kind = match gap.kind {
            GapKind::Label => template_gap::Kind::Label,
            GapKind::Taint => template_gap::Kind::Taint,
            GapKind::Resource => template_gap::Kind::Resource,
        };
        Self {
            kind: kind.into(),
            message: gap.to_string(),
            name: gap.name.into(),
            needed_by_job: gap.is_needed,
            on_live_nodes: gap.is_on_live_nodes,
        }
    }
}
