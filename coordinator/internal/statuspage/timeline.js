
const chart = { width: 1090, left: 52, lane: 26, pitch: 31, stallShare: 0.3, allStallsShare: 0.6, tickSpacing: 110 };

// scaleOf maps times to pixels. Time in steps is to scale. A stall would leave nothing of them, so it gets a fixed
// share of the width, and a pause between steps gets at most the width of a usual step.
function scaleOf(spans) {
  const lengths = spans.filter(span => !span.stall).map(span => span.end - span.start).sort((a, b) => a - b);
  const usual = lengths[lengths.length >> 1] || 1;
  const pieces = [];
  let reached = spans[0].start;
  for (const { start, end, stall } of spans) {
    if (start > reached) pieces.push({ start: reached, end: start, weight: Math.min(start - reached, usual) });
    reached = Math.max(reached, start);
    if (end > reached) pieces.push({ start: reached, end, weight: stall ? 0 : end - reached, stall });
    reached = Math.max(reached, end);
  }
  const stalls = new Set(pieces.map(piece => piece.stall).filter(Boolean));
  const share = Math.min(chart.stallShare * stalls.size, chart.allStallsShare);
  const weight = pieces.reduce((sum, piece) => sum + piece.weight, 0) || 1;
  let x = chart.left;
  for (const piece of pieces) {
    piece.x = x;
    piece.width = (chart.width - chart.left) * (piece.stall ? share / stalls.size : (1 - share) * piece.weight / weight);
    x += piece.width;
  }
  return time => {
    const piece = pieces.findLast(piece => piece.start <= time);
    return piece ? piece.x + piece.width * Math.min(1, (time - piece.start) / (piece.end - piece.start)) : chart.left;
  };
}

function spansOf(steps, stalls, liveEpoch, now) {
  return steps.map(step => {
    const stall = step.stalled && stalls.find(stall => stall.group === step.group && stall.epoch === step.epoch);
    const pending = !step.done_us && step.epoch === liveEpoch;
    const end = stall ? micros(stall.time) : step.done_us || (pending ? now : step.sent_us);
    return { step, stall, pending, start: step.sent_us, end: Math.max(end, step.sent_us) };
  });
}

function box(kind, rank, from, to, tip, attributes = {}) {
  return svg("rect", { class: kind, x: from, y: rank * chart.pitch, width: Math.max(to - from, 0), height: chart.lane, ...attributes },
    svg("title", {}, tip));
}

// A rank reports totals for a step, so its bar is split by height: compute below, waiting above.
function accountBoxes(step, account, x) {
  const length = account.end_us - account.start_us, compute = length - account.waited_us;
  const from = x(account.start_us), to = Math.max(x(account.end_us) - 1, from + 0.6);
  const height = chart.lane * compute / (length || 1);
  const tip = `step ${step.step}, ${step.tokens} tokens: computed ${duration(compute)}, waited ${duration(account.waited_us)}\n` +
    `longest: ${place(account.longest)}, ${duration(account.longest.end_us - account.longest.start_us)}`;
  if (step.holdup?.rank === account.rank) {
    return [box("still", account.rank, x(step.sent_us), to, `step ${step.step}: this rank stood still for ${duration(step.holdup.took_us)}`)];
  }
  return [
    box("wait", account.rank, from, to, tip),
    box("compute", account.rank, from, to, tip, { y: account.rank * chart.pitch + chart.lane - height, height }),
  ];
}

function stallBoxes({ stall, start, end }, rank, x) {
  const atFault = stall.rank === rank || stall.rank < 0, kind = atFault ? "stopped" : "held";
  const where = stall.rank < 0 ? stall.cause.replaceAll("_", " ") : "stopped" + (stall.phase === "idle" ? "" : ` in ${place(stall)}`);
  const label = atFault ? where : `held up for ${duration(end - start)}`, from = x(start), to = x(end) - 1;
  return [
    box(kind, rank, from, to, stall.verdict, { rx: 3, "data-rank": rank }),
    to - from > label.length * 7.5 && svg("text", { class: `on-${kind}`, x: (from + to) / 2, y: rank * chart.pitch + chart.lane / 2 }, label),
  ];
}

function ticks(spans, x, y) {
  const marks = [], stalled = spans.filter(span => span.stall).map(span => x(span.start));
  let free = 0;
  for (const span of spans) {
    const at = x(span.start), crowdsStall = !span.stall && stalled.some(next => next > at && next < at + chart.tickSpacing);
    if (at < free || crowdsStall || at > chart.width - chart.tickSpacing * 0.8) continue;
    marks.push(svg("line", { x1: at, x2: at, y1: y, y2: y + 14 }), svg("text", { x: at + 4, y: y + 9 }, `step ${span.step.step}`));
    free = at + chart.tickSpacing;
  }
  return marks;
}

// timeline draws a group's steps, a lane for each rank.
function timeline(group, steps, stalls, now) {
  if (!steps.length) return html("p", { class: "faint" }, "No step yet.");
  const spans = spansOf(steps, stalls, group.state === "ready" ? group.epoch : 0, now), x = scaleOf(spans);
  const ranks = Array.from({ length: group.wanted_ranks }, (_, rank) => rank), drawn = new Set();
  const boxes = spans.map(span => {
    const accounts = span.step.ranks ?? [];
    if (span.stall && !drawn.has(span.stall)) {
      drawn.add(span.stall);
      return ranks.map(rank => stallBoxes(span, rank, x)).flat();
    }
    if (span.stall) return [];
    const tip = `step ${span.step.step}: ` + (span.pending ? `unanswered for ${duration(now - span.start)}` : "not reported yet");
    const unreported = ranks.filter(rank => span.step.epoch === group.epoch && rank < group.ranks.length && !accounts.some(a => a.rank === rank));
    return [...accounts.flatMap(account => accountBoxes(span.step, account, x)), ...unreported.map(rank => box("pending", rank, x(span.start), x(span.end) - 1, tip))];
  });
  const bottom = ranks.length * chart.pitch;
  return svg("svg", { class: "timeline", viewBox: `0 0 ${chart.width} ${bottom + 22}`, role: "img", "aria-label": "Recent steps by rank" },
    ranks.map(rank => [
      svg("text", { x: 0, y: rank * chart.pitch + chart.lane / 2 }, `rank ${rank}`),
      box("lane", rank, chart.left, chart.width, "between steps"),
    ]),
    boxes, ticks(spans, x, bottom));
}
