// The only way in which the page makes elements. A string always becomes a text node, and never markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {Child[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) {
    if (child) made.append(child);
  }
  return made;
}

/** @param {Child[]} children */
export function card(...children) {
  return element("section", { className: "card" }, ...children);
}

/**
 * @param {string} text
 * @param {string} className
 */
export function paragraph(text, className = "") {
  return element("p", { className }, text);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, label);
}

/**
 * @param {string[]} headers
 * @param {Child[][]} rows
 */
export function table(headers, rows) {
  const head = element("tr", {}, ...headers.map((header) => element("th", {}, header)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  return element("div", { className: "scroll" }, element("table", {}, head, ...body));
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function menu(label, choices, value, choose) {
  const select = element("select", {}, ...choices.map(([choice, text]) => element("option", { value: choice }, text)));
  select.value = value;
  select.onchange = () => choose(select.value);
  return element("label", {}, `${label} `, select);
}

/**
 * @param {number | string} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${count} ${noun}${Number(count) === 1 ? "" : "s"}`;
}

/** @param {PodRef} pod */
export function podName(pod) {
  return `${pod.namespace}/${pod.hidden ? "(hidden)" : pod.name}`;
}

/**
 * The warnings of an answer, and when its snapshot was true. A view keeps its answer until it is asked again.
 * @param {Answer} answer
 */
export function footnotes(answer) {
  const stale = answer.snapshot.stale ? ["This answer is from a stale snapshot."] : [];
  const messages = [...stale, ...answer.warnings.map((warning) => warning.message)];
  const asOf = new Date(Date.now() - Number(answer.snapshot.ageMs)).toLocaleTimeString();
  const source = paragraph(`This shows the cluster as of ${asOf}, in snapshot ${answer.snapshot.revision}.`, "faint");
  return [...messages.map((message) => paragraph(`Warning: ${message}`, "wait")), source];
}

/** The latest load into each element, so that a slow answer cannot replace a newer one. @type {WeakMap<Element, object>} */
const latestLoads = new WeakMap();

/**
 * Shows that `target` is loading, and then what `load` gives, or its error.
 * @param {HTMLElement} target
 * @param {() => Promise<Child[]>} load
 */
export async function fill(target, load) {
  const thisLoad = {};
  latestLoads.set(target, thisLoad);
  target.replaceChildren(card(paragraph("Asking…", "empty")));
  const children = await load().catch((error) => [
    card(
      element("h2", { className: "bad" }, "✕ No answer"),
      paragraph(error.message),
      button("Try again", () => fill(target, load)),
    ),
  ]);
  if (latestLoads.get(target) === thisLoad) {
    target.replaceChildren(element("div", {}, ...children));
  }
}

/**
 * Puts the view's state in the address, without loading the view again.
 * @param {string} view
 * @param {URLSearchParams} state
 */
export function remember(view, state) {
  history.replaceState(null, "", `#/${view}${state.size ? `?${state}` : ""}`);
}
