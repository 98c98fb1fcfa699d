
// A turn has the user's text, the reply so far, and what is known of the reply's speed.
let turns = [];
let stopReply = null; // ends the reply that is being streamed

// events yields the JSON of each server-sent event.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the reply broke off");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter(line => line.startsWith("data: "))) {
      if (line.trim() === "data: [DONE]") return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
}

function requestFor(turn) {
  const options = { stream: true, stream_options: { include_usage: true }, max_tokens: byID("chat-limit").valueAsNumber };
  if (turn.isPlain) return ["v1/completions", { ...options, prompt: turn.text }];
  const answered = turns.filter(earlier => earlier !== turn && earlier.reply && !earlier.isPlain);
  const history = answered.flatMap(({ text, reply }) => [{ role: "user", content: text }, { role: "assistant", content: reply }]);
  return ["v1/chat/completions", { ...options, messages: [...history, { role: "user", content: turn.text }] }];
}

async function streamReply(turn, signal) {
  const [route, body] = requestFor(turn), sentAt = performance.now();
  const response = await call(route, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal });
  turn.id = response.headers.get("X-Request-Id");
  for await (const event of events(response)) {
    if (event.error) throw new Refusal(event.error.message);
    turn.usage = event.usage ?? turn.usage;
    for (const choice of event.choices) {
      turn.reply += choice.text ?? choice.delta?.content ?? "";
      turn.thinking += choice.delta?.reasoning ?? "";
      turn.isCut = choice.finish_reason === "length";
      turn.lastMillis = performance.now() - sentAt;
      turn.firstMillis ??= turn.lastMillis;
    }
    showChat();
  }
}

function speedOf({ usage, firstMillis, lastMillis, isCut }) {
  if (!usage) return firstMillis === undefined ? "waiting for the first token" : `first token after ${duration(firstMillis * 1e3)}`;
  const tokens = usage.completion_tokens, drafts = usage.completion_tokens_details ?? {};
  const accepted = drafts.accepted_prediction_tokens ?? 0, drafted = accepted + (drafts.rejected_prediction_tokens ?? 0);
  return [
    `${number(tokens)} tokens${isCut ? ", cut at the limit" : ""}`,
    tokens > 1 && lastMillis > firstMillis && `${number(1e3 * (tokens - 1) / (lastMillis - firstMillis))} tokens a second`,
    `first token after ${duration(firstMillis * 1e3)}`,
    `${number(usage.prompt_tokens_details?.cached_tokens ?? 0)} of ${number(usage.prompt_tokens)} prompt tokens from the cache`,
    drafted ? `${number(accepted)} of ${number(drafted)} drafts accepted` : "no drafts",
  ].filter(Boolean).join(" · ");
}

function showChat() {
  const log = byID("chat-log"), isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  update(log, turns.map(turn => html("div", { class: "turn" },
    html("p", { class: "user" }, turn.text),
    html("p", { class: "thinking faint" }, turn.thinking),
    html("p", { class: "reply" }, turn.reply),
    html("p", { class: `speed ${turn.problem ? "bad" : "faint"}` }, turn.problem ?? (turn.isStopped ? "stopped" : speedOf(turn))),
    html("p", { class: "why faint" }, turn.verdict ?? ""))));
  if (isAtEnd) log.scrollTop = log.scrollHeight;
  byID("chat-send").textContent = stopReply ? "Stop" : "Send";
}

async function send(text) {
  const turn = { text, reply: "", thinking: "", isPlain: byID("chat-plain").checked }, controller = new AbortController();
  turns.push(turn);
  stopReply = () => controller.abort();
  showChat();
  byID("chat-log").scrollTop = byID("chat-log").scrollHeight;
  try {
    await streamReply(turn, controller.signal);
  } catch (error) {
    turn.isStopped = controller.signal.aborted;
    if (!turn.isStopped) turn.problem = reasonOf(error);
  }
  stopReply = null;
  showChat();
  if (!turn.usage) return;
  const found = await get(`debug/requests?id=${encodeURIComponent(turn.id)}`).catch(() => null);
  turn.verdict = found?.requests.at(-1)?.verdict;
  showChat();
}

byID("chat-form").onsubmit = event => {
  event.preventDefault();
  const text = byID("chat-text").value;
  if (stopReply) {
    stopReply();
  } else if (text.trim()) {
    byID("chat-text").value = "";
    send(text);
  }
};
byID("chat-text").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!stopReply) byID("chat-form").requestSubmit();
};
actions.newChat = () => {
  stopReply?.();
  turns = [];
  showChat();
};
