// Talking to the service. Every address is relative to the page, so a path prefix needs no setting.

export const credentials = { key: "" };

export function address(path, options = {}) {
  const url = new URL(path, document.baseURI);
  const given = Object.entries(options).filter(([, value]) => value);
  url.search = new URLSearchParams(given).toString().replaceAll("%2C", ",");
  return url;
}

export async function request(url, body, signal, accept = "*/*") {
  const headers = { Accept: accept, ...(credentials.key && { "X-API-Key": credentials.key }) };
  const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal });
  if (response.ok) return response;
  // A gateway's own error page is not JSON.
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `The service answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** [stage, milliseconds] for each stage that the service timed. */
export function stageTimes(response) {
  const header = response.headers.get("Server-Timing") ?? "";
  return [...header.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, stage, time]) => [stage, +time]);
}

export function curlCommand(url, fileName) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = credentials.key ? ' -H "X-API-Key: $API_KEY"' : "";
  return `curl${key} --data-binary ${quoted(`@${fileName}`)} ${quoted(url.href)}`;
}
