//! The answer of `gpus`: a row for each model and, if they were asked for, one for each node.

use itertools::Itertools;

use super::page::{CAUTION, Page};
use super::{Answer, plural};
use crate::proto::stranded_gpus::Reason;
use crate::proto::{GpuModel, GpuTally, GpuUnit, GpusResponse};

impl Answer for GpusResponse {
    fn text(&self) -> String {
        let mut page = Page::default();
        if self.models.is_empty() {
            page.line("The cluster has no GPUs.");
            return page.finish();
        }
        page.header(["MODEL", "UNIT", "TOTAL", "USED", "FREE", "STRANDED", "NODES WITH 1/2/4/8 FREE", "LARGEST POD"]);
        for model in &self.models {
            let sizes = [model.nodes_with_free.values().join("/"), model.largest_pod.to_string()];
            page.row([name_of(model), unit_of(model).into()].into_iter().chain(counts(&model.gpus)).chain(sizes));
        }
        self.write_nodes(&mut page);
        self.write_advice(&mut page);
        page.finish()
    }
}

impl GpusResponse {
    fn write_nodes(&self, page: &mut Page) {
        if self.models.iter().any(|model| !model.nodes.is_empty()) {
            page.line("");
            page.header(["NODE", "MODEL", "TOTAL", "USED", "FREE", "STRANDED"]);
        }
        for model in &self.models {
            for node in &model.nodes {
                page.row([node.name.clone(), name_of(model)].into_iter().chain(counts(&node.gpus)));
            }
        }
    }

    fn write_advice(&self, page: &mut Page) {
        for model in self.models.iter().filter(|model| model.nodes_lost_to_spreading > 0) {
            let nodes = plural(model.nodes_lost_to_spreading, "whole node");
            page.line("");
            page.styled(
                CAUTION,
                format!(
                    "Spreading starves large pods: the free {} would fill {nodes}, and none is free.",
                    name_of(model)
                ),
            );
        }
        if !self.packing_profile.is_empty() {
            page.line("`landfall repack` cures that for one job. This scheduler profile keeps it from coming back:");
            page.line("");
            self.packing_profile.lines().for_each(|line| page.line(format!("  {line}")));
        }
    }
}

fn name_of(model: &GpuModel) -> String {
    match model.unit() {
        _ if model.model.is_empty() => model.resource.clone(),
        GpuUnit::Card => model.model.clone(),
        _ => format!("{} ({})", model.model, model.resource),
    }
}

fn unit_of(model: &GpuModel) -> &'static str {
    match model.unit() {
        GpuUnit::Partition => "partition",
        GpuUnit::TimeSlice => "time slice",
        GpuUnit::Card | GpuUnit::Unspecified => "card",
    }
}

fn counts(gpus: &Option<GpuTally>) -> [String; 4] {
    let GpuTally { total, used, free, stranded_by, .. } = gpus.clone().unwrap_or_default();
    let reasons =
        stranded_by.iter().map(|stranded| format!("{} {}", stranded.count, reason_words(stranded.reason()))).join(", ");
    [total.to_string(), used.to_string(), free.to_string(), if reasons.is_empty() { "0".into() } else { reasons }]
}

fn reason_words(reason: Reason) -> &'static str {
    match reason {
        Reason::Unhealthy => "unhealthy",
        Reason::Cordoned => "cordoned",
        Reason::Tainted => "tainted",
        Reason::NoCpu => "without CPU",
        Reason::NoMemory => "without memory",
        Reason::NoPodSlot => "without a pod slot",
        Reason::Unspecified => "otherwise",
    }
}
