// The GPUs view: totals by model, and a map of the nodes on which the draft's landing or repack can be drawn.

import { call } from "./api.js";
import { card, element, fill, footnotes, menu, paragraph, plural, podName, remember, table } from "./dom.js";
import { draft } from "./editor.js";

const ZONE = "topology.kubernetes.io/zone";
/** Labels that often name a zone or a rack. Any other can be typed. */
const GROUP_LABELS = [
  ZONE,
  "cloud.google.com/gce-topology-subblock",
  "topology.k8s.aws/network-node-layer-3",
  "nvidia.com/gpu.clique",
];
/** @type {[string, string][]} */
const OVERLAYS = [
  ["", "Nothing"],
  ["landing", "Where it lands"],
  ["repack", "Its repack"],
];
/** A node with more than this, as of time slices, shows numbers rather than a sign for each. */
const MAX_SIGNS = 16;
/** The browser lays out only the blocks that are in sight. */
const NODES_PER_BLOCK = 120;

/** @param {URLSearchParams} state */
export function gpusView(state) {
  const map = element("div");
  const detail = element(
    "aside",
    { ariaLive: "polite" },
    card(paragraph("Choose a node to see its pods, taints and labels.", "faint")),
  );

  /**
   * @param {string} key
   * @param {string} value
   * @param {() => void} show
   */
  function change(key, value, show) {
    if (value) state.set(key, value);
    else state.delete(key);
    remember("gpus", state);
    show();
  }

  function applySearch() {
    const wanted = (state.get("search") ?? "").toLowerCase();
    for (const tile of map.querySelectorAll("button.node")) {
      tile.toggleAttribute("hidden", !tile.ariaLabel?.toLowerCase().includes(wanted));
    }
  }

  const showNode = () => fill(detail, () => nodeDetail(state.get("node") ?? ""));
  const choose = (/** @type {string} */ name) => change("node", name, showNode);
  const showMap = () => fill(map, () => mapOf(state, choose)).then(applySearch);

  const search = element("input", { type: "search", value: state.get("search") ?? "" });
  search.oninput = () => change("search", search.value, applySearch);
  const group = element("input", { placeholder: "model", value: state.get("group") ?? "", size: 28 });
  group.setAttribute("list", "group-labels");
  group.onchange = () => change("group", group.value.trim(), showMap);
  const tools = element(
    "div",
    { className: "tools" },
    element("label", {}, "Search ", search),
    element("label", {}, "Group by label ", group),
    element("datalist", { id: "group-labels" }, ...GROUP_LABELS.map((value) => element("option", { value }))),
    menu("For the draft, draw", OVERLAYS, state.get("overlay") ?? "", (value) => change("overlay", value, showMap)),
  );

  showMap();
  if (state.has("node")) showNode();
  return element("div", {}, tools, element("div", { className: "columns map" }, map, detail));
}

/**
 * @param {URLSearchParams} state
 * @param {(name: string) => void} choose
 */
async function mapOf(state, choose) {
  const groupBy = state.get("group") ?? "";
  const [answer, overlay] = await Promise.all([
    call("Gpus", { byNode: true, groupBy }),
    overlayOf(state.get("overlay")),
  ]);
  if (answer.models.length === 0) {
    return [card(paragraph("The cluster has no GPUs.", "empty")), ...footnotes(answer)];
  }

  const entries = answer.models.flatMap((model) => model.nodes.map((node) => ({ model, node })));
  const groups = Map.groupBy(entries, ({ model, node }) =>
    groupBy ? node.group || "Without the label" : modelName(model),
  );
  const sections = [...groups.keys()].sort().map((name) => {
    const members = groups.get(name) ?? [];
    const tiles = members.map(({ model, node }) =>
      tile(node, `${name} ${modelName(model)}`, overlay.marks.get(node.name), choose),
    );
    // The marked nodes go first, since a large cluster would hide them.
    tiles.sort((left, right) => Number(right.matches(".marked")) - Number(left.matches(".marked")));
    const blocks = [];
    for (let start = 0; start < tiles.length; start += NODES_PER_BLOCK) {
      blocks.push(element("div", { className: "nodes" }, ...tiles.slice(start, start + NODES_PER_BLOCK)));
    }
    return element("section", {}, element("h3", {}, name), ...blocks);
  });
  const legend = paragraph("■ used   □ free   ✕ stranded: unused, but not to be had", "faint");
  return [overlay.summary, card(totals(answer.models)), legend, ...sections, ...footnotes(answer)];
}

/** @param {GpuModel} model */
function modelName(model) {
  return model.model && model.unit === "GPU_UNIT_CARD" ? model.model : `${model.model} ${model.resource}`.trim();
}

/** @param {GpuTally} gpus */
function strandedWords(gpus) {
  const reasons = gpus.strandedBy.map(
    ({ reason, count }) => `${count} ${reason.replace("REASON_", "").replaceAll("_", " ")}`,
  );
  return reasons.join(", ").toLowerCase();
}

/** @param {GpuModel[]} models */
function totals(models) {
  const row = (/** @type {GpuModel} */ model) => {
    const { total, used, free } = model.gpus;
    return [modelName(model), total, used, free, strandedWords(model.gpus) || 0, model.largestPod].map(String);
  };
  return table(["Model", "Total", "Used", "Free", "Stranded", "Largest pod"], models.map(row));
}

/**
 * @param {GpuNode} node
 * @param {string} context
 * @param {string[] | undefined} marks
 * @param {(name: string) => void} choose
 */
function tile({ name, gpus }, context, marks, choose) {
  const signs = (/** @type {string} */ sign, /** @type {number} */ count, /** @type {string} */ className) =>
    count > 0 && element("span", { className }, gpus.total > MAX_SIGNS ? `${sign}${count} ` : sign.repeat(count));
  const words = [name, context, `${gpus.used} used`, `${gpus.free} free`, strandedWords(gpus), ...(marks ?? [])];
  return element(
    "button",
    {
      className: marks ? "node marked" : "node",
      ariaLabel: words.filter(Boolean).join(", "),
      onclick: () => choose(name),
    },
    name,
    element(
      "div",
      { className: "cards" },
      signs("■", gpus.used, "used"),
      signs("□", gpus.free, "good"),
      signs("✕", gpus.stranded, "bad"),
    ),
    ...(marks ?? []).map((mark) => element("div", { className: "mark" }, mark)),
  );
}

/**
 * What to write on each node for the draft, and a card that sums it up.
 * @param {string | null} kind
 */
async function overlayOf(kind) {
  /** @type {Map<string, string[]>} */
  const marks = new Map();
  const mark = (/** @type {string} */ node, /** @type {string} */ text) =>
    marks.set(node, [...(marks.get(node) ?? []), text]);
  const markLandings = (/** @type {Assignment[]} */ assignments) => {
    for (const { node, count } of assignments) mark(node, `▼ ${plural(count, "pod")} of the job`);
  };
  const request = { workload: { manifest: draft() } };

  if (!kind) return { marks, summary: undefined };
  if (draft().trim() === "")
    return { marks, summary: card(paragraph("There is no draft. Give a manifest under Forecast.")) };
  if (kind === "landing") {
    const { workloads } = await call("Forecast", request);
    markLandings(workloads.flatMap((workload) => workload.assignments));
    return { marks, summary: card(...workloads.map((workload) => paragraph(workload.summary))) };
  }
  const plan = await call("PlanRepack", request);
  markLandings(plan.assignments);
  for (const [position, { podRef, from, to }] of plan.moves.entries()) {
    mark(from, `${position + 1}. ${podName(podRef)} leaves`);
    mark(to, `${position + 1}. ${podName(podRef)} arrives`);
  }
  return {
    marks,
    summary: card(paragraph(plan.summary), plan.commands.length > 0 && element("pre", {}, plan.commands.join("\n"))),
  };
}

/** @param {string} name */
async function nodeDetail(name) {
  const { node } = await call("Gpus", { node: name });
  const list = (/** @type {string} */ title, /** @type {string[]} */ lines) => [
    element("h3", {}, title),
    ...(lines.length > 0
      ? lines.map((line) => element("p", {}, element("code", {}, line)))
      : [paragraph("None", "faint")]),
  ];
  const pods = node?.pods.map(({ pod, gpus }) => podName(pod) + (gpus > 0 ? `, ${plural(gpus, "GPU")}` : "")) ?? [];
  const labels = Object.entries(node?.labels ?? {}).map(([key, value]) => `${key}=${value}`);
  return [
    card(
      element("h2", {}, name),
      ...list("Pods", pods),
      ...list("Taints", node?.taints ?? []),
      ...list("Labels", labels.sort()),
    ),
  ];
}
