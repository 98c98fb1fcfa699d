
const patienceMillis = 5000;

let key = sessionStorage.getItem("key") ?? "";

class KeyWanted extends Error {}
// A Refusal is an error that Lockstep itself gave. Any other means that it was not reached.
class Refusal extends Error {}

// Routes are relative, so that the page works under a proxy's prefix.
async function call(route, { headers = {}, ...options }) {
  const response = await fetch(route, { ...options, headers: key ? { ...headers, Authorization: `Bearer ${key}` } : headers });
  if (response.ok) return response;
  if (response.status === 401) throw new KeyWanted("the server needs its API key");
  const body = await response.json().catch(() => null);
  if (body?.error?.message && response.headers.has("X-Request-Id")) throw new Refusal(body.error.message);
  throw new Error(`something in front of it answers with status ${response.status}`);
}

async function get(route) {
  const response = await call(route, { signal: AbortSignal.timeout(patienceMillis) });
  return response.json().catch(() => { throw new Error("something in front of it answers in its place"); });
}

function reasonOf(error) {
  if (error instanceof Refusal || error instanceof KeyWanted) return error.message;
  if (error.name === "TimeoutError") return `The server is not reachable: it has not answered for ${patienceMillis / 1e3} s.`;
  return `The server is not reachable: ${error instanceof TypeError ? "the connection failed" : error.message}.`;
}
