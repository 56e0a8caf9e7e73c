// The view of what waits, by cause, and of each queue's use.

import { call } from "./api.js";
import { button, card, element, fill, footnotes, paragraph, plural, remember, table } from "./dom.js";

/** @param {URLSearchParams} state */
export function pendingView(state) {
  const result = element("div");
  const namespace = element("input", { placeholder: "all", value: state.get("namespace") ?? "" });

  function show() {
    const name = namespace.value.trim();
    remember("pending", new URLSearchParams(name ? { namespace: name } : {}));
    fill(result, async () => {
      const answer = await call("Pending", { namespace: name });
      const unlisted = Number(answer.unlistedPods);
      return [
        answer.groups.length === 0 && unlisted === 0 && card(paragraph("Nothing waits.", "empty")),
        ...answer.groups.map(groupCard),
        unlisted > 0 && card(paragraph(`Not listed: ${plural(unlisted, "pod")}, beyond the limit or hidden from you.`)),
        answer.queues.length > 0 && queuesCard(answer.queues),
        ...footnotes(answer),
      ];
    });
  }

  namespace.onchange = show;
  show();
  const tools = element(
    "div",
    { className: "tools" },
    element("label", {}, "Namespace ", namespace),
    button("Refresh", show),
  );
  return element("div", {}, tools, result);
}

/** @param {PendingGroup} group */
function groupCard(group) {
  const headline = `${group.lasting ? "✕ Never" : "… Waits"}: ${plural(group.pods, "pod")}, ${plural(group.gpus, "GPU")}`;
  const owners = group.owners.map((owner) => [
    `${owner.kind} ${owner.namespace}/${owner.name}`,
    owner.pods,
    owner.gpus,
  ]);
  return card(
    element("h2", { className: group.lasting ? "bad" : "wait" }, headline),
    paragraph(group.summary),
    group.since && paragraph(`The oldest is from ${new Date(group.since).toLocaleString()}.`, "faint"),
    group.fix && paragraph(`Fix: ${group.fix.steps.map((step) => step.description).join(" + ")}`),
    table(["Owner", "Pods", "GPUs"], owners),
    group.ownerCount > owners.length && paragraph(`And ${group.ownerCount - owners.length} more.`, "faint"),
  );
}

/** @param {QueueUse[]} queues */
function queuesCard(queues) {
  const rows = queues.flatMap((queue) =>
    queue.quotas.map((quota) => [
      queue.name,
      String(queue.pendingWorkloads),
      quota.flavor,
      quota.resource,
      element("meter", { value: quota.fullness, ariaHidden: "true" }),
      `${quota.used} of ${quota.nominal}${quota.fullness > 1 ? ", borrowing" : ""}`,
    ]),
  );
  return card(element("h2", {}, "Queues"), table(["ClusterQueue", "Pending", "Flavor", "Resource", "Use", ""], rows));
}
