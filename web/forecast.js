// The Forecast view: a manifest on the left, and what would become of it on the right.

import { CallError, call } from "./api.js";
import { button, card, element, fill, footnotes, menu, paragraph, remember } from "./dom.js";
import { Editor } from "./editor.js";
import { outcomeCard } from "./outcome.js";

/** @type {[string, string][]} */
const EXAMPLES = [
  ["", "Choose…"],
  ["finetune", "Two GPUs of any model"],
  ["pretrain", "Eight H100s on one node"],
  ["distributed", "A PyTorchJob in one zone"],
  ["sweep", "A sweep through Kueue"],
];
/** Only the first few workloads get a funnel, since each is one more call. */
const MAX_FUNNELS = 3;

/** @param {URLSearchParams} state */
export function forecastView(state) {
  const result = element("div", { ariaLive: "polite" });
  const editor = new Editor(() => ask());

  /** @param {string} [beforeFix] The manifest as it was, if a fix has just changed it. */
  function ask(beforeFix) {
    remember("forecast", new URLSearchParams());
    if (editor.text.trim() === "") {
      result.replaceChildren(
        card(paragraph("Give a manifest, to see whether it would start now, and where.", "empty")),
      );
      return;
    }
    fill(result, async () => [beforeFix !== undefined && fixNotice(beforeFix), ...(await answerFor(editor, tryFix))]);
  }

  /** @param {Fix} fix */
  function tryFix(fix) {
    const before = editor.text;
    editor.text = fix.manifest;
    ask(before);
  }

  /** @param {string} before */
  function fixNotice(before) {
    const undo = () => {
      editor.text = before;
      ask();
    };
    const tools = [copyButton("Copy the manifest", () => editor.text), button("Undo", undo)];
    return card(element("div", { className: "tools" }, "The manifest now has the fix.", ...tools));
  }

  /** @param {string} name */
  async function loadExample(name) {
    if (name === "" || !EXAMPLES.some(([known]) => known === name)) return;
    const reply = await fetch(`examples/${name}.yaml`);
    editor.text = await reply.text();
    ask();
    remember("forecast", new URLSearchParams({ example: name }));
  }

  // What follows the # of an address is never sent to a server.
  const link = () => new URL(`#/forecast?${new URLSearchParams({ manifest: editor.text })}`, location.href).href;
  const example = state.get("example") ?? "";
  const tools = element(
    "div",
    { className: "tools" },
    button("Forecast", () => ask(), "primary"),
    menu("Example", EXAMPLES, example, loadExample),
    copyButton("Copy a link", link),
  );

  editor.text = state.get("manifest") ?? editor.text;
  ask();
  loadExample(example);
  return element("div", { className: "columns" }, element("div", {}, tools, editor.element), result);
}

/**
 * @param {Editor} editor
 * @param {(fix: Fix) => void} tryFix
 */
async function answerFor(editor, tryFix) {
  const manifest = editor.text;
  try {
    const answer = await call("Forecast", { workload: { manifest } });
    const cards = answer.workloads.map(async (workload, position) => {
      const funnel = position < MAX_FUNNELS ? await funnelFor(workload, manifest) : [];
      return outcomeCard(workload, funnel, answer.unchecked, tryFix);
    });
    return [...(await Promise.all(cards)), ...footnotes(answer)];
  } catch (error) {
    if (error instanceof CallError && error.code === "invalid_argument") return [faultsCard(error, editor)];
    throw error;
  }
}

/**
 * The funnel of the workload's first pod, if that is the one that gets no node.
 * @param {WorkloadForecast} workload
 * @param {string} manifest
 */
async function funnelFor(workload, manifest) {
  const hold = workload.holds.find((hold) => hold.cause === "CAUSE_UNSCHEDULABLE");
  const explained = hold && (await call("Explain", { workload: { manifest, podSet: hold.podSet } }).catch(() => null));
  return explained?.funnel.at(-1)?.remaining === 0 ? explained.funnel : [];
}

/**
 * @param {CallError} error
 * @param {Editor} editor
 */
function faultsCard(error, editor) {
  const violations = error.violations.length > 0 ? error.violations : [{ field: "", description: error.message }];
  const rows = violations.map(({ field, description }) => {
    const line = editor.lineOf(field);
    const words = element("div", {}, field && element("code", {}, field), paragraph(description));
    return element("div", { className: "fix" }, words, line > 0 && button(`Line ${line}`, () => editor.select(line)));
  });
  return card(element("h2", { className: "bad" }, "✕ The manifest is not valid"), ...rows);
}

/**
 * @param {string} label
 * @param {() => string} text
 */
function copyButton(label, text) {
  const made = button(label, async () => {
    // A page that is served without TLS beyond loopback has no clipboard.
    if (!navigator.clipboard) return void prompt("Copy this:", text());
    await navigator.clipboard.writeText(text());
    made.textContent = "Copied";
    setTimeout(() => made.replaceChildren(label), 1500);
  });
  return made;
}
