// The manifest's text box, with line numbers. Its draft outlasts a reload, and ends with the tab.

import { element } from "./dom.js";

const DRAFT = "draft";

export function draft() {
  return sessionStorage.getItem(DRAFT) ?? "";
}

export class Editor {
  #numbers = element("pre", { ariaHidden: "true" });
  #box = element("textarea", {
    ariaLabel: "Manifest",
    placeholder: "Paste a manifest, drop a file here, or pick an example.",
    spellcheck: false,
  });
  element = element("div", { className: "editor" }, this.#numbers, this.#box);

  /** @param {() => void} submit */
  constructor(submit) {
    const box = this.#box;
    box.oninput = () => this.#save();
    box.onscroll = () => this.#numbers.scrollTo(0, box.scrollTop);
    box.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit();
    };
    box.ondrop = async (event) => {
      const files = [...(event.dataTransfer?.files ?? [])];
      if (files.length === 0) return;
      event.preventDefault();
      const texts = await Promise.all(files.map((file) => file.text()));
      this.text = texts.join("\n---\n");
      submit();
    };
    this.text = draft();
  }

  get text() {
    return this.#box.value;
  }

  set text(text) {
    this.#box.value = text;
    this.#save();
  }

  #save() {
    const numbers = this.text.split("\n").map((_, index) => index + 1);
    this.#numbers.textContent = `${numbers.join("\n")}\n\n`;
    try {
      sessionStorage.setItem(DRAFT, this.text);
    } catch {
      // A draft too large for the browser to keep can still be asked about.
    }
  }

  /**
   * Follows a field's path, such as `spec.containers[1].name`, down the text as far as it is written there.
   * @param {string} field
   * @returns {number} The line, or 0 if none of the path is found.
   */
  lineOf(field) {
    const lines = this.text.split("\n");
    let found = -1;
    for (const [, inBrackets, name] of field.matchAll(/\[([^\]]*)\]|([^.[\]]+)/g)) {
      const step = inBrackets ?? name ?? "";
      const next = /^\d+$/.test(step) ? lineOfItem(lines, found, Number(step)) : lineOfKey(lines, found, step);
      found = Math.max(found, next);
    }
    return found + 1;
  }

  /** @param {number} line */
  select(line) {
    const lines = this.text.split("\n");
    const end = lines.slice(0, line).join("\n").length;
    this.#box.focus();
    this.#box.setSelectionRange(end - (lines[line - 1]?.length ?? 0), end);
    this.#box.scrollTo(0, (this.#box.scrollHeight * (line - 5)) / lines.length);
  }
}

/**
 * @param {string[]} lines
 * @param {number} parent
 * @param {string} key
 */
function lineOfKey(lines, parent, key) {
  const hasKey = (/** @type {string} */ line) =>
    line.split(/[\s{,]+/).some((word) => word.replaceAll('"', "").startsWith(`${key}:`));
  // Only in flow style, or in a list's item, can a key share a line with its parent.
  const first = /[{-]/.test(lines[parent] ?? "") ? parent : parent + 1;
  return lines.findIndex((line, index) => index >= first && hasKey(line));
}

/**
 * @param {string[]} lines
 * @param {number} parent
 * @param {number} position
 */
function lineOfItem(lines, parent, position) {
  const dash = /^\s*- /.exec(lines[parent + 1] ?? "")?.[0];
  const items = [...lines.keys()].filter((index) => index > parent && dash && lines[index]?.startsWith(dash));
  return items[position] ?? parent;
}
