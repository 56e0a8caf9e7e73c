// Chooses the view from the address, and keeps the snapshot's age on show.

import { CallError, call, setToken } from "./api.js";
import { element } from "./dom.js";
import { forecastView } from "./forecast.js";
import { gpusView } from "./gpus.js";
import { pendingView } from "./pending.js";

const CHECK_EVERY_MS = 3000;
const VIEWS = new Map([
  ["#/forecast", forecastView],
  ["#/gpus", gpusView],
  ["#/pending", pendingView],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const freshness = /** @type {HTMLElement} */ (document.querySelector("#freshness"));
const trouble = /** @type {HTMLElement} */ (document.querySelector("#trouble"));

function showView() {
  const [asked = "", query] = location.hash.split("?");
  const path = VIEWS.has(asked) ? asked : "#/forecast";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === path ? "page" : null;
  }
  main.replaceChildren((VIEWS.get(path) ?? forecastView)(new URLSearchParams(query)));
}

/** @param {string} refusal */
function tokenForm(refusal) {
  const input = element("input", { type: "password", autocomplete: "off", required: true });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    setToken(input.value);
    trouble.replaceChildren();
    showView();
    checkServer();
  };
  return element(
    "form",
    { className: "tools", onsubmit },
    element("label", {}, "Kubernetes token ", input),
    element("button", { className: "primary" }, "Sign in"),
    element("span", { className: "faint" }, refusal),
  );
}

/** @param {string} text */
function showTrouble(text) {
  // Writing the same words again would make a screen reader repeat them.
  if (trouble.textContent !== text) trouble.textContent = text;
}

async function checkServer() {
  try {
    const { snapshot } = await call("Status", {});
    freshness.textContent = `Snapshot ${snapshot.revision}, ${Math.round(Number(snapshot.ageMs) / 1000)} s old`;
    showTrouble(
      snapshot.stale ? "Stale: the server has lost touch with the cluster, and answers from an old snapshot." : "",
    );
  } catch (error) {
    if (!(error instanceof CallError)) throw error;
    freshness.textContent = "No snapshot";
    if (error.code === "unauthenticated" || error.code === "permission_denied") {
      if (!trouble.querySelector("form")) trouble.replaceChildren(tokenForm(error.message));
    } else if (error.code === "unreachable") {
      showTrouble("The server is gone. What you see may be out of date, and the page keeps trying.");
    } else {
      showTrouble(`The server is not ready: ${error.message}`);
    }
  }
}

async function keepChecking() {
  await checkServer();
  setTimeout(keepChecking, CHECK_EVERY_MS);
}

addEventListener("hashchange", showView);
showView();
keepChecking();
