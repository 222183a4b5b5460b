// The client for the service's API. URLs are relative to the page, so they work under a path prefix.

import { plainError } from "./words.js";

export const credentials = { key: "" };

/** An option that is an array is repeated for each of its items. Empty options are left out. */
export function address(path, options = {}) {
  const url = new URL(path, document.baseURI);
  const given = Object.entries(options).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  url.search = new URLSearchParams(given.filter(([, value]) => value)).toString().replaceAll("%2C", ",");
  return url;
}

/** Resolves to the answer's `blob` and `times`, or throws an error to show the user. The error's
 * `status` is 0 if no whole answer came. */
export async function request(url, signal, body, accept = "*/*") {
  const fail = (message, status) => Object.assign(new Error(message), { status });
  const wrongKey = () => fail("The service refused that API key. Check it and try again.", 401);
  const unanswered = () => {
    signal.throwIfAborted();
    throw fail(`The service at ${url.host} does not answer. Is it running?`, 0);
  };
  // A key must be printable ASCII. fetch would reject any other, and that would look like a network error.
  if (/[^ -~]/.test(credentials.key)) throw wrongKey();
  const headers = { Accept: accept, ...(credentials.key && { "X-API-Key": credentials.key }) };
  const began = performance.now();
  const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal }).catch(unanswered);
  if (response.ok) {
    const blob = await response.blob().catch(unanswered);
    return { blob, times: [...stageTimes(response), ["round trip", performance.now() - began]] };
  }
  if (response.status === 401) {
    throw credentials.key ? wrongKey() : fail("This service needs an API key.", 401);
  }
  // A gateway's own error page is not JSON.
  const { detail } = await response.json().catch(() => ({}));
  throw fail(plainError(response.status, detail), response.status);
}

/** Whether the same request may succeed later. */
export const isTemporary = ({ status }) => status === 0 || status === 408 || status >= 429;

/** As `request`, with the parsed answer in `json`. */
export async function requestJson(url, signal, body) {
  const { blob, times } = await request(url, signal, body);
  return { json: JSON.parse(await blob.text()), times };
}

/** Returns [stage, milliseconds] for each entry of the Server-Timing header. */
function stageTimes(response) {
  const header = response.headers.get("Server-Timing") ?? "";
  return [...header.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, stage, time]) => [stage, +time]);
}

/** Returns a curl command that posts the named file or, without a name, the service's sample photo.
 * With `pngName`, it asks for a PNG and saves it under that name. */
export function curlCommand(url, fileName, pngName) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = credentials.key ? ' -H "X-API-Key: ${API_KEY:?set it to your key}"' : "";
  const output = pngName ? ` -f -H 'Accept: image/png' -o ${quoted(`./${pngName}`)}` : "";
  const post = (source) => `curl -sS${key}${output} --data-binary ${source} ${quoted(url.href)}`;
  if (fileName) return post(quoted(`@./${fileName}`));
  return `curl -sS ${quoted(address("sample.jpg").href)} | ${post("@-")}`;
}
