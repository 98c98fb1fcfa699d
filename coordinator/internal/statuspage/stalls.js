
// stallState is what the page holds of one server's stalls. It is replaced when the server has restarted.
const newStallState = () => ({
  // all lists every stall in brief. It is fetched again when the server's newest is no longer the one in "newest".
  all: null, newest: null,
  // pinned is the report that a timeline shows instead of the recent steps.
  pinned: null,
});
let stallState = newStallState();
// reports has, by id, the whole reports of the stalls that the user has opened.
const reports = new Map();

async function listStalls(recent) {
  const state = stallState, newest = recent.at(-1)?.id;
  if (!state.all || state.newest !== newest) {
    state.all = (await get("debug/stalls?all")).stalls;
    state.newest = newest;
  }
  return state.all;
}

async function loadReport(id) {
  if (!reports.has(id)) reports.set(id, (await get(`debug/stalls?id=${encodeURIComponent(id)}`)).stalls[0] ?? null);
  return reports.get(id);
}

function stallRanks(report) {
  const activity = rank => {
    if (rank.answered) return `${doing(rank)}, for ${duration(micros(report.time) - rank.since_us)}`;
    return `no answer; its last heartbeat, ${duration(micros(report.time) - rank.heard_at_us)} before, said: ${doing(rank)}`;
  };
  return table(["rank", "host", "pid", "doing"], report.ranks.map(rank => [
    rank.rank, rank.host, rank.pid, [rank.rank === report.rank && pill("at fault", "bad"), " ", activity(rank)],
  ]));
}

// An earlier server's steps are drawn here, since above they would stand over another server's ranks.
const stallTimeline = report => timeline({ wanted_ranks: report.ranks.length, ranks: [], epoch: 0 }, report.steps, [report], micros(report.time));

function stallEvidence(report) {
  const stacks = [["the coordinator", report.stacks], ...(report.ranks ?? []).map(rank => [`rank ${rank.rank}`, rank.stacks])];
  return [
    report.ranks?.length > 0 && stallRanks(report),
    stacks.filter(([, text]) => text).map(([whose, text]) =>
      html("details", { class: "stacks" }, html("summary", {}, `Stacks of ${whose}`), html("pre", { tabindex: 0 }, text))),
  ];
}

function stallItem(stall, status) {
  const report = reports.get(stall.id), hasGroup = stall.layout !== "";
  const canPin = !stall.earlier || micros(stall.time) > micros(status.started);
  return html("details", { "data-key": stall.id, "data-stall": stall.id },
    html("summary", {}, html("span", { class: "lead" }, html("span", { class: "faint" }, `${duration(status.now_us - micros(stall.time))} ago`), " ",
      !canPin && pill("earlier", "faint")), html("span", { class: "verdict" }, stall.verdict)),
    facts({
      id: html("code", {}, stall.id),
      report: stall.path ? html("code", {}, stall.path) : "not saved; see the log",
      time: new Date(stall.time).toLocaleString(),
      cause: html("code", {}, stall.cause),
      group: hasGroup && `${stall.group}, ${stall.layout}`,
      process: stall.pid > 0 && `pid ${stall.pid} on host ${stall.host}`,
      place: stall.phase !== "idle" && (stall.step ? `step ${stall.step}, ` : "") + place(stall),
      requests: report?.requests?.join(", "),
      steps: hasGroup && canPin && button("Show them above", "pin", stall.id),
    }),
    report === null && html("p", { class: "warn" }, "Its report is gone."),
    report && !canPin && report.steps?.length > 0 && stallTimeline(report),
    report && stallEvidence(report));
}

function stallList(status, stalls) {
  const earlier = stalls.filter(stall => micros(stall.time) < micros(status.started)).length, own = stalls.length - earlier;
  const count = (own ? `${number(Math.max(own, status.totals.stalls))} so far` : "none so far") + (earlier ? `, and ${number(earlier)} from before this server started` : "");
  return [
    html("div", { class: "heading" }, html("h2", {}, "Stalls"), html("span", { class: "faint" }, count)),
    html("div", { class: "list" }, stalls.toReversed().map(stall => stallItem(stall, status))),
  ];
}

actions.pin = async id => {
  const state = stallState;
  state.pinned = await loadReport(id).catch(showFailure);
  await refresh();
  if (state.pinned) byID("groups").children[state.pinned.group]?.scrollIntoView({ block: "nearest" });
};
actions.unpin = () => {
  stallState.pinned = null;
  refresh();
};
// The event does not bubble, so it is taken on its way down.
addEventListener("toggle", ({ target }) => {
  if (target.open && target.dataset.stall) loadReport(target.dataset.stall).then(refresh, showFailure);
}, true);
