// The client for the service's API. URLs are relative to the page, so they work under a path prefix.

export const credentials = { key: "" };

export function address(path, options = {}) {
  const url = new URL(path, document.baseURI);
  const given = Object.entries(options).filter(([, value]) => value);
  url.search = new URLSearchParams(given).toString().replaceAll("%2C", ",");
  return url;
}

/** Resolves to the response, or throws an error to show the user. Its `status` is 0 if nothing responded. */
export async function request(url, signal, body, accept = "*/*") {
  const fail = (message, status) => Object.assign(new Error(message), { status });
  const wrongKey = () => fail("The service refused that API key. Check it and try again.", 401);
  // A key must be printable ASCII. fetch would reject any other, and that would look like a network error.
  if (/[^ -~]/.test(credentials.key)) throw wrongKey();
  const headers = { Accept: accept, ...(credentials.key && { "X-API-Key": credentials.key }) };
  const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal }).catch(() => {
    signal.throwIfAborted();
    throw fail(`The service at ${url.host} does not answer. Is it running?`, 0);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw credentials.key ? wrongKey() : fail("This service needs an API key.", 401);
  }
  // A gateway's own error page is not JSON.
  const problem = await response.json().catch(() => ({}));
  throw fail(problem.detail ?? `The service answered with status ${response.status}.`, response.status);
}

/** Returns [stage, milliseconds] for each entry of the Server-Timing header. */
export function stageTimes(response) {
  const header = response.headers.get("Server-Timing") ?? "";
  return [...header.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, stage, time]) => [stage, +time]);
}

/** Returns a curl command that posts the named file or, without a name, the service's sample photo. */
export function curlCommand(url, fileName) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const curl = `curl -sS${credentials.key ? ' -H "X-API-Key: $API_KEY"' : ""}`;
  const post = (source) => `${curl} --data-binary ${source} ${quoted(url.href)}`;
  if (fileName) return post(quoted(`@./${fileName}`));
  return `${curl} ${quoted(address("sample.jpg").href)} | ${post("@-")}`;
}
