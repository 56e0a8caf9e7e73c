// One workload's forecast: its outcome, the gates as steps, and the fixes.

import { button, card, element, paragraph, plural, podName, table } from "./dom.js";

/** The words and the class of each outcome. @type {Record<string, [string, string]>} */
const OUTCOMES = {
  OUTCOME_STARTS: ["✓ Starts", "good"],
  OUTCOME_STARTS_BY_PREEMPTING: ["✓ Starts by preempting", "wait"],
  OUTCOME_STARTS_AFTER_SCALE_UP: ["… Starts after a scale-up", "wait"],
  OUTCOME_WAITS: ["… Waits", "wait"],
  OUTCOME_NEVER: ["✕ Never starts", "bad"],
};
/** In the order in which a workload meets them. @type {[string, string][]} */
const GATES = [
  ["GATE_CONTROLLER", "Controller"],
  ["GATE_QUEUE", "Queue"],
  ["GATE_API_SERVER", "API server"],
  ["GATE_SCHEDULER", "Scheduler"],
  ["GATE_NODE", "Node"],
];
const MAX_LISTED = 12;

/**
 * @param {WorkloadForecast} workload
 * @param {FunnelStage[]} funnel
 * @param {string[]} unchecked
 * @param {(fix: Fix) => void} tryFix
 */
export function outcomeCard(workload, funnel, unchecked, tryFix) {
  const [words, className] = OUTCOMES[workload.outcome] ?? [workload.outcome, ""];
  const landings = workload.assignments.map(({ node, count }) => `${node} (${plural(count, "pod")})`);
  return card(
    element("h2", { className }, words),
    paragraph(workload.summary),
    workload.holds.length === 0 && unchecked.length > 0 && paragraph(`Not checked: ${unchecked.join("; ")}.`, "wait"),
    workload.startsBy && paragraph(`It starts by ${new Date(workload.startsBy).toLocaleString()}.`),
    workload.queue?.summary && paragraph(workload.queue.summary),
    workload.newNodes && paragraph(workload.newNodes.summary),
    workload.victims.length > 0 && paragraph(`It evicts ${firstOf(workload.victims.map(podName))}.`),
    landings.length > 0 && element("p", {}, `Lands on ${firstOf(landings)}. `, mapLink("landing", "See it on the map")),
    element("ol", { className: "gates" }, ...GATES.map((_, position) => gateStep(position, workload.holds, funnel))),
    workload.fixes.length > 0 && element("h3", {}, "Any one of these makes it start"),
    ...workload.fixes.map((fix) => fixRow(fix, tryFix)),
  );
}

/** @param {string[]} names */
function firstOf(names) {
  const rest = names.length > MAX_LISTED ? ` and ${names.length - MAX_LISTED} more` : "";
  return names.slice(0, MAX_LISTED).join(", ") + rest;
}

/**
 * @param {string} overlay
 * @param {string} label
 */
function mapLink(overlay, label) {
  return element("a", { href: `#/gpus?overlay=${overlay}` }, label);
}

/**
 * @param {number} position
 * @param {Hold[]} holds The first decides the outcome.
 * @param {FunnelStage[]} funnel
 */
function gateStep(position, holds, funnel) {
  const [gate, name] = GATES[position] ?? [];
  const own = holds.filter((hold) => hold.gate === gate);
  if (own.length === 0) {
    const isAfterAHold = GATES.slice(0, position).some(([earlier]) => holds.some((hold) => hold.gate === earlier));
    const text = isAfterAHold ? `○ ${name}: not reached by every pod` : `✓ ${name}: passes`;
    return element("li", { className: isAfterAHold ? "faint" : "" }, text);
  }
  const details = element(
    "details",
    { open: holds[0]?.gate === gate },
    element("summary", {}, element("strong", { className: "bad" }, `✕ ${name}: holds it`)),
    ...own.flatMap(holdDetails),
    gate === "GATE_SCHEDULER" && funnel.length > 0 && funnelTable(funnel),
  );
  return element("li", {}, details);
}

/** @param {Hold} hold */
function holdDetails(hold) {
  const limits = hold.limits.map((limit) => [limit.name, limit.resource, limit.requested, limit.used, limit.limit]);
  return [
    paragraph(hold.summary),
    ...hold.notes.map((note) => paragraph(note, "faint")),
    limits.length > 0 && table(["Quota", "Resource", "Requested", "Used", "Limit"], limits),
  ];
}

/** @param {FunnelStage[]} funnel */
function funnelTable(funnel) {
  const max = funnel[0]?.remaining ?? 0;
  const row = (/** @type {FunnelStage} */ { label, remaining }) => [
    element("meter", { max, value: remaining, ariaHidden: "true" }),
    `${remaining} ${label}`,
  ];
  return table(["Nodes left", ""], funnel.map(row));
}

/**
 * @param {Fix} fix
 * @param {(fix: Fix) => void} tryFix
 */
function fixRow(fix, tryFix) {
  const steps = fix.steps.flatMap((step) => [
    paragraph(step.description),
    step.command && element("code", {}, step.command),
  ]);
  const isRepack = fix.steps.some((step) => step.kind === "FIX_STEP_KIND_REPACK");
  const action = fix.manifest ? button("Try it", () => tryFix(fix)) : isRepack && mapLink("repack", "See the moves");
  return element("div", { className: "fix" }, element("div", {}, ...steps), action);
}
