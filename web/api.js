// Calls to the server.

/** The token lives only here, so that it is in no address and no storage. */
let token = "";
const TIMEOUT_MS = 30_000;

/** @param {string} text */
export function setToken(text) {
  token = text.trim();
}

/** A refusal, with Connect's code. The code is `unreachable` if no answer came. */
export class CallError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {Violation[]} violations
   */
  constructor(code, message, violations = []) {
    super(message);
    this.code = code;
    this.violations = violations;
  }
}

/**
 * @template {keyof Responses} Method
 * @param {Method} method
 * @param {object} request
 * @returns {Promise<Responses[Method]>}
 */
export async function call(method, request) {
  const service = method === "Status" ? "ClusterService" : "PlacementService";
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const options = { method: "POST", headers, body: JSON.stringify(request), signal: AbortSignal.timeout(TIMEOUT_MS) };
  const reply = await fetch(`landfall.v1.${service}/${method}`, options).catch(() => null);
  const body = await reply?.json().catch(() => null);
  if (!reply || !body) {
    throw new CallError("unreachable", "The server does not answer.");
  }
  if (!reply.ok) {
    throw new CallError(body.code, body.message, body.details?.[0]?.debug?.fieldViolations);
  }
  return body;
}
