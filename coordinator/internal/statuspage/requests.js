
// Causes share a color by kind. Any that is not listed is "other".
const causeKinds = {
  prefill: "compute", decode: "compute", other_requests: "wait",
  queue_seqs: "held", queue_kv: "held", queue_compute: "held", queue_prefix: "held", preempted: "held",
  rank: "stopped", coordinator_paused: "stopped", recovery: "stopped",
};
const kindNames = { compute: "its own tokens", wait: "other requests' tokens", held: "queued or preempted", stopped: "a fault", other: "other" };

const legend = names => html("div", { class: "legend" }, Object.entries(names).map(([kind, name]) => html("span", {}, html("i", { class: kind }), name)));
const causeName = cause => words.causes[cause] ?? cause;

// ledgerBar is as long as the request's share of the longest one.
function ledgerBar(ledger, longest) {
  let x = 0;
  const parts = words.causeOrder.filter(cause => ledger.time_us[cause]).map(cause => {
    const width = ledger.time_us[cause] / longest;
    x += width;
    return svg("rect", { class: causeKinds[cause] ?? "other", x: x - width, width, height: 1 },
      svg("title", {}, `${duration(ledger.time_us[cause])}: ${causeName(cause)}`));
  });
  return svg("svg", { class: "bar", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, parts);
}

function ledgerDetails(ledger) {
  const drafts = ledger.drafted_tokens ? `, ${number(ledger.accepted_tokens)} of ${number(ledger.drafted_tokens)} drafts accepted` : "";
  const times = Object.entries(ledger.time_us).sort((a, b) => b[1] - a[1]);
  return [
    facts({
      id: html("code", {}, ledger.id),
      route: ledger.route,
      now: ledger.running && causeName(ledger.doing),
      tokens: `${number(ledger.prompt_tokens)} in the prompt, ${number(ledger.cached_tokens)} of those from the cache; ` +
        `${number(ledger.generated_tokens)} generated${drafts}`,
      "first token": ledger.first_token_us > 0 && `after ${duration(ledger.first_token_us)}`,
      "longest gap": ledger.longest_gap_us > 0 && `${duration(ledger.longest_gap_us)}: ${causeName(ledger.longest_gap_cause)}`,
      waited: ledger.holdups?.map(h => `${duration(h.took_us)} for rank ${h.rank} of group ${h.group} (pid ${h.pid} on host ${h.host})`).join("; "),
      stalls: ledger.stalls?.join(", "),
    }),
    table(["time", "share", "went to"], times.map(([cause, took]) => [duration(took), percent(took, ledger.took_us), causeName(cause)])),
  ];
}

// facts leaves out those that have no value.
function facts(values) {
  return html("dl", {}, Object.entries(values).filter(([, value]) => value).map(([name, value]) =>
    html("div", { "data-key": name }, html("dt", {}, name), html("dd", {}, value))));
}

// The list is in order of arrival, newest first, because an order by time would move rows under the reader.
function requestList({ requests, now_us }) {
  const longest = Math.max(1, ...requests.map(ledger => ledger.took_us));
  const item = ledger => html("details", { "data-key": `${ledger.arrived_us}` },
    html("summary", {},
      html("span", { class: "lead" }, html("b", {}, duration(ledger.took_us)), " · ",
        html("span", { class: "faint" }, ledger.running ? "running" : `${duration(now_us - ledger.arrived_us - ledger.took_us)} ago`), " ",
        ledger.status >= 400 && pill(ledger.status, "bad")),
      ledgerBar(ledger, longest), html("span", { class: "verdict" }, ledger.verdict)),
    ledgerDetails(ledger));
  return [
    html("div", { class: "heading" }, html("h2", {}, "Slowest recent requests"),
      requests.length ? html("div", { class: "end" }, legend(kindNames)) : html("span", { class: "faint" }, "none")),
    html("div", { class: "list" }, requests.toReversed().map(item)),
  ];
}
