
const pollMillis = 1000, patienceMillis = 5000, shownSteps = 96, shownStalls = 8, keptRates = 60;

const byID = id => document.getElementById(id);
const number = value => Math.round(value).toLocaleString("en-US");
const percent = (part, whole) => whole ? `${Math.round(100 * part / whole)}%` : "–";
const kernels = worker => worker.device.startsWith("vulkan") ? worker.device : worker.isa;
const pill = (text, tone) => html("span", { class: `pill ${tone}` }, text);

let key = sessionStorage.getItem("key") ?? "";
let previous = null; // the last status
let rates = []; // generated tokens a second, by poll
let pinned = null; // the stall report that a timeline shows instead of the recent steps
let timer = 0, pressing = false;

class KeyWanted extends Error {}

// Routes are relative, so that the page works under a proxy's prefix.
async function get(route) {
  const response = await fetch(route, { headers: key ? { Authorization: `Bearer ${key}` } : {}, signal: AbortSignal.timeout(patienceMillis) });
  if (response.status === 401) throw new KeyWanted();
  const body = await response.json();
  if (!response.ok) throw new Error(body.error?.message ?? response.statusText);
  return body;
}

function table(headings, rows) {
  return html("table", {}, headings && html("tr", {}, headings.map(heading => html("th", {}, heading))),
    rows.map(row => html("tr", {}, row.map(cell => html("td", {}, cell)))));
}

function button(label, action) {
  const node = html("button", { type: "button" }, label);
  node.onclick = () => action().then(refresh, showFailure);
  return node;
}

function tile(name, value, notes, figure = null) {
  return html("div", { class: "card tile" }, html("div", { class: "faint" }, name), figure, html("b", {}, value), notes.map(note => html("small", {}, note)));
}

function sparkline() {
  const top = Math.max(...rates, 1);
  const points = rates.map((rate, i) => `${i / Math.max(rates.length - 1, 1)},${1 - rate / top}`).join(" ");
  return svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, svg("polyline", { points }));
}

function noteRate(status) {
  if (previous?.started !== status.started) {
    [rates, previous] = [[], status];
  } else if (status.now_us - previous.now_us > pollMillis * 500) {
    const rate = 1e6 * (status.totals.generated_tokens - previous.totals.generated_tokens) / (status.now_us - previous.now_us);
    [rates, previous] = [[...rates, rate].slice(-keptRates), status];
  }
}

function tiles(status) {
  const totals = status.totals, drafters = (status.speculation ?? []).filter(drafter => drafter.drafted > 0);
  const sum = (list, name) => list.reduce((total, item) => total + item[name], 0);
  return [
    tile("Tokens a second", rates.length ? number(rates.at(-1)) : "–", [`${number(totals.generated_tokens)} generated`], sparkline()),
    tile("Sequences running", number(status.running), [`${number(totals.requests)} requests so far`]),
    tile("Waiting", number(status.waiting), [`queue of ${number(status.max_queue)}, ${number(totals.refused)} refused`]),
    tile("KV pages in use", number(sum(status.groups, "pages_in_use")),
      [`of ${number(sum(status.groups, "pages"))}; ${percent(totals.cached_tokens, totals.prompt_tokens)} cache hits`]),
    ...drafters.length ? [tile("Drafts accepted", percent(sum(drafters, "accepted"), sum(drafters, "drafted")),
      drafters.map(d => `${d.name}: ${percent(d.accepted, d.drafted)} of ${number(d.drafted)}`))] : [],
  ];
}

function doing(rank) {
  const text = (rank.step ? `step ${rank.step}, ` : "") + place(rank) + (rank.waiting_for >= 0 ? `, waiting for rank ${rank.waiting_for}` : "");
  return [text, " ", rank.straggler ? pill(`straggler, ${rank.straggler.toFixed(1)}× the others`, "warn") : null];
}

function groupCard(group, steps, stalls, now) {
  const frozen = pinned?.group === group.group, short = group.ranks.length < group.wanted_ranks;
  const legend = { compute: "compute", wait: "waiting in collectives", held: "held up", stopped: "stopped" };
  return html("section", { class: "card group" },
    html("div", { class: "heading" }, html("h2", {}, `${group.prefill ? "Prefill group" : "Group"} ${group.group}`),
      pill(group.state, group.state === "ready" ? "good" : "warn"),
      pill(`breaker ${group.breaker}`, { closed: "good", open: "bad" }[group.breaker] ?? "warn"),
      short && pill(`${group.ranks.length} of ${group.wanted_ranks} ranks`, "warn"),
      html("span", { class: "faint" }, group.layout + (group.collectives ? `, collectives ${group.collectives}` : "")),
      frozen && html("span", { class: "end" }, `The steps before the stall of ${new Date(pinned.time).toLocaleTimeString()} `,
        button("Back to now", async () => { pinned = null; }))),
    frozen ? timeline({ ...group, epoch: 0 }, pinned.steps ?? [], [pinned], now) : timeline(group, steps.filter(step => step.group === group.group), stalls, now),
    html("div", { class: "legend" }, Object.entries(legend).map(([kind, name]) => html("span", {}, html("i", { class: kind }), name))),
    group.ranks.length > 0 && table(["rank", "host", "pid", "kernels", "threads", "heartbeat", "doing"], group.ranks.map(rank => [
      rank.rank, rank.host, rank.pid, kernels(rank), rank.threads,
      html("span", { class: rank.heard_ago_us > 500e3 ? "bad" : "" }, `${duration(rank.heard_ago_us)} ago`), doing(rank),
    ])));
}

function tierList(tiers) {
  const mebibytes = bytes => number(bytes / 2 ** 20);
  byID("tiers").hidden = !tiers.length;
  return [html("h2", {}, "KV stores"), table(["tier", "breaker", "hit rate", "pages read", "written", "MiB held", "damaged", "errors", "dropped", ""], tiers.map(tier => [
    tier.name, pill(tier.breaker, { closed: "good", open: "bad" }[tier.breaker] ?? "warn"), percent(tier.hits, tier.hits + tier.misses),
    number(tier.hits), number(tier.written), tier.size ? `${mebibytes(tier.bytes)} of ${mebibytes(tier.size)}` : "–",
    number(tier.damaged), number(tier.errors), number(tier.dropped), html("span", { class: "bad" }, tier.problem ?? ""),
  ]))];
}

function stallList(status, stalls) {
  const pin = stall => async () => { pinned = (await get(`debug/stalls?id=${encodeURIComponent(stall.id)}`)).stalls[0]; };
  return [
    html("div", { class: "heading" }, html("h2", {}, "Stalls"), html("span", { class: "faint" }, stalls.length ? `${status.totals.stalls} so far` : "none")),
    ...stalls.length ? [table(null, stalls.slice(-shownStalls).reverse().map(stall => [
      `${duration(status.now_us - Date.parse(stall.time) * 1e3)} ago`, button("Steps", pin(stall)), stall.verdict,
    ]))] : [],
  ];
}

function workerList(status) {
  const rows = [
    ...status.spares.map(w => [pill("spare", "good"), w.host, w.pid,
      w.backoff_left_us ? `keeps failing, and is not used for ${duration(w.backoff_left_us)}` : `${kernels(w)}, ${w.threads} threads`]),
    ...status.refusals.map(r => [pill("refused", "bad"), r.host, r.pid, r.reason]),
  ];
  const needed = status.join_command && status.groups.some(group => group.ranks.length < group.wanted_ranks);
  byID("workers").hidden = !rows.length && !needed;
  return [html("h2", {}, "Other workers"),
    ...rows.length ? [table(["", "host", "pid", ""], rows)] : [],
    ...needed ? [html("p", {}, "A worker joins with ", html("code", {}, status.join_command))] : []];
}

function showHealth(text, tone, problem) {
  byID("health").textContent = text;
  byID("health").className = `pill ${tone}`;
  byID("problem").textContent = problem ?? "";
  byID("problem").hidden = !problem;
}

function show(status, steps, stalls) {
  noteRate(status);
  showHealth(status.healthy ? "serving" : "not serving", status.healthy ? "good" : "bad", status.problem);
  document.title = `${status.healthy ? "" : "Not serving · "}${status.model} · Lockstep`;
  byID("model").textContent = status.model;
  byID("uptime").textContent = `${status.version}, up ${duration(status.now_us - Date.parse(status.started) * 1e3)}`;
  byID("login").hidden = true;
  byID("data").hidden = false;
  byID("data").className = "";
  byID("tiles").replaceChildren(...tiles(status));
  // Replacing what the user has hold of would lose the click or the selection.
  if (pressing || !getSelection().isCollapsed && byID("data").contains(getSelection().anchorNode)) return;
  byID("groups").replaceChildren(...status.groups.map(group => groupCard(group, steps.steps, stalls, steps.now_us)));
  byID("tiers").replaceChildren(...tierList(status.tiers ?? []));
  byID("stalls").replaceChildren(...stallList(status, stalls));
  byID("workers").replaceChildren(...workerList(status));
}

function showFailure(error) {
  if (error instanceof KeyWanted) {
    showHealth("key needed", "warn");
    byID("data").hidden = true;
    byID("login").hidden = false;
    byID("wrong-key").hidden = !key;
    byID("key").focus();
  } else {
    showHealth("no answer", "bad", `The server does not answer: ${error.message}`);
    byID("data").className = "stale";
  }
}

async function refresh() {
  let again = true;
  try {
    if (!document.hidden) {
      const [status, steps, { stalls }] = await Promise.all(["debug/status", `debug/steps?brief&last=${shownSteps}`, "debug/stalls?brief"].map(get));
      show(status, steps, stalls);
    }
  } catch (error) {
    showFailure(error);
    again = !(error instanceof KeyWanted);
  }
  clearTimeout(timer);
  if (again) timer = setTimeout(refresh, pollMillis);
}

byID("login").onsubmit = event => {
  event.preventDefault();
  // A header is bytes, and the server compares the key's UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(byID("key").value.trim()));
  sessionStorage.setItem("key", key);
  refresh();
};
addEventListener("pointerdown", () => { pressing = true; });
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => { pressing = false; });
refresh();
