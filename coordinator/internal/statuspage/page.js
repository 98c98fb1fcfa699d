
const pollMillis = 1000, shownSteps = 96, shownRequests = 5, keptRates = 60;

const kernels = worker => worker.device.startsWith("vulkan") ? worker.device : worker.isa;

let started = null; // when the server that is shown started
let previous = null; // the status from which the next rate is measured
let rates = []; // generated tokens a second, by poll
let timer = 0, polls = 0;

function tile(name, value, notes, figure = null) {
  return html("div", { class: "card tile", "data-key": name }, html("div", { class: "faint" }, name), figure, html("b", {}, value), notes.map(note => html("small", {}, note)));
}

function sparkline() {
  const top = Math.max(...rates, 1);
  const points = rates.map((rate, i) => `${i / Math.max(rates.length - 1, 1)},${1 - rate / top}`).join(" ");
  return svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, svg("polyline", { points }));
}

function noteRate(status) {
  if (!previous) {
    previous = status;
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

function groupCard(group, steps, stalls, now) {
  const { pinned } = stallState, isPinned = pinned?.group === group.group, short = group.ranks.length < group.wanted_ranks;
  return html("section", { class: "card group" },
    html("div", { class: "heading" }, html("h2", {}, `${group.prefill ? "Prefill group" : "Group"} ${group.group}`),
      pill(group.state, group.state === "ready" ? "good" : "warn"),
      pill(`breaker ${group.breaker}`, { closed: "good", open: "bad" }[group.breaker] ?? "warn"),
      short && pill(`${group.ranks.length} of ${group.wanted_ranks} ranks`, "warn"),
      html("span", { class: "faint" }, group.layout + (group.collectives ? `, collectives ${group.collectives}${sharedMemory(group.ranks)}` : "")),
      isPinned && html("span", { class: "end", "data-key": "pinned" }, `The steps before the stall of ${new Date(pinned.time).toLocaleTimeString()} `,
        button("Back to now", "unpin"))),
    isPinned ? timeline({ ...group, epoch: 0 }, pinned.steps ?? [], [pinned], now) : timeline(group, steps.filter(step => step.group === group.group), stalls, now),
    legend({ compute: "compute", wait: "waiting in collectives", held: "held up", stopped: "stopped" }),
    group.ranks.length > 0 && table(["rank", "host", "pid", "kernels", "threads", "heartbeat", "doing"], group.ranks.map(rankRow)));
}

// Says how many of a group's direct links go through shared memory, if any do.
function sharedMemory(ranks) {
  const shared = ranks.flatMap(rank => rank.shares_memory_with ?? []).length / 2, all = ranks.length * (ranks.length - 1) / 2;
  if (shared === 0) return "";
  return shared === all ? " through shared memory" : ` with ${shared} of ${all} links through shared memory`;
}

function rankRow(rank) {
  return {
    key: rank.id,
    cells: [
      rank.rank, rank.host, html("span", { class: "pid" }, rank.pid), kernels(rank), rank.threads,
      html("span", { class: rank.heard_ago_us > 500e3 ? "bad" : "" }, `${duration(rank.heard_ago_us)} ago`),
      [doing(rank), " ", rank.straggler > 0 && pill(`straggler, ${rank.straggler.toFixed(1)}× the others`, "warn")],
    ],
  };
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

function workerList(status) {
  const rows = [
    ...status.leader ? [{ key: "leader", cells: [pill("leader", "good"), status.leader.host, status.leader.pid, `term ${status.leader.term}`] }] : [],
    ...(status.standbys ?? []).map(c => ({ key: `${c.host}:${c.pid}`, cells: [pill("standby", "good"), c.host, c.pid, ""] })),
    ...status.spares.map(w => ({
      key: w.id,
      cells: [w.leaving ? pill("drained", "warn") : pill("spare", "good"), w.host, w.pid,
        w.backoff_left_us ? `keeps failing, and is not used for ${duration(w.backoff_left_us)}` : `${kernels(w)}, ${w.threads} threads`],
    })),
    ...status.refusals.map(r => ({ key: r.time, cells: [pill("refused", "bad"), r.host, r.pid, r.reason] })),
  ];
  const needed = status.join_command && status.groups.some(group => group.ranks.length < group.wanted_ranks);
  byID("workers").hidden = !rows.length && !needed;
  return [html("h2", {}, status.leader ? "Coordinators and other workers" : "Other workers"),
    ...rows.length ? [table(["", "host", "pid", ""], rows)] : [],
    ...needed ? [html("p", {}, "A worker joins with ", html("code", {}, status.join_command))] : []];
}

function showHealth(text, tone, problem) {
  const model = byID("model").textContent;
  document.title = [tone !== "good" && text[0].toUpperCase() + text.slice(1), model, "Lockstep"].filter(Boolean).join(" · ");
  update(byID("health"), text);
  byID("health").className = `pill ${tone}`;
  update(byID("problem"), problem);
  byID("problem").hidden = !problem;
}

// forgetOldServer drops what the page held of a server that has since restarted.
function forgetOldServer(status) {
  if (status.started === started) return;
  started = status.started;
  previous = null;
  rates = [];
  stallState = newStallState();
}

function show(status, steps, stalls, requests) {
  noteRate(status);
  update(byID("model"), status.model);
  update(byID("uptime"), `${status.version}, up ${duration(status.now_us - micros(status.started))}`);
  if (!status.healthy) showHealth("not serving", "bad", status.problem);
  else if (status.degraded) showHealth("degraded", "warn", status.degraded.join("; "));
  else showHealth("serving", "good");
  byID("login").hidden = true;
  byID("data").hidden = false;
  byID("try").hidden = false;
  byID("data").className = "";
  update(byID("tiles"), tiles(status));
  update(byID("groups"), status.groups.map(group => groupCard(group, steps.steps, stalls, steps.now_us)));
  update(byID("requests"), requestList(requests));
  update(byID("stalls"), stallList(status, stalls));
  update(byID("tiers"), tierList(status.tiers ?? []));
  update(byID("workers"), workerList(status));
}

function showFailure(error) {
  if (error instanceof KeyWanted) {
    showHealth("key needed", "warn");
    byID("data").hidden = true;
    byID("try").hidden = true;
    byID("login").hidden = false;
    byID("wrong-key").hidden = !key;
    byID("key").focus();
  } else {
    showHealth(error instanceof Refusal ? "not serving" : "not reachable", "bad", reasonOf(error));
    byID("data").className = "stale";
  }
}

// refresh shows what the server says, unless a later refresh has begun meanwhile.
async function refresh() {
  const poll = ++polls;
  clearTimeout(timer);
  try {
    const routes = ["debug/status", `debug/steps?brief&last=${shownSteps}`, "debug/stalls?brief", `debug/requests?slowest=${shownRequests}`];
    const [status, steps, recent, requests] = await Promise.all(routes.map(get));
    if (poll !== polls) return;
    forgetOldServer(status);
    const stalls = await listStalls(recent.stalls);
    if (poll !== polls) return;
    show(status, steps, stalls, requests);
  } catch (error) {
    if (poll !== polls) return;
    showFailure(error);
    if (error instanceof KeyWanted) return;
  }
  // A hidden tab shows only its title, which can wait.
  timer = setTimeout(refresh, document.hidden ? 10 * pollMillis : pollMillis);
}

byID("login").onsubmit = event => {
  event.preventDefault();
  // A header is bytes, and the server compares the key's UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(byID("key").value.trim()));
  sessionStorage.setItem("key", key);
  refresh();
};
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
