
// Text from the server or the model reaches the document only through append() and text nodes, so it is never read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child !== null && child !== undefined && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byID = id => document.getElementById(id);

// update gives an element new children, and keeps every node that it can. So a selection, the focus, a scroll position
// and an open <details> outlive it. Nodes are matched by their data-key, or else by their order among their kind.
const update = (element, ...children) => updateChildren(element, html("div", {}, ...children));

function keyed(parent) {
  const counts = {}, nodes = new Map();
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts[kind] = (counts[kind] ?? 0) + 1;
    nodes.set(`${kind} ${counts[kind]}`, node);
  }
  return nodes;
}

function updateChildren(parent, model) {
  const present = keyed(parent), wanted = keyed(model), outdated = new Set();
  for (const [key, node] of present) {
    if (wanted.has(key)) continue;
    // What the user has selected stays until they let go of it, and is marked as no longer true.
    if (node.classList && holdsSelection(node)) {
      node.classList.add("gone");
      outdated.add(node);
    } else {
      node.remove();
    }
  }
  let place = parent.firstChild;
  for (const [key, fresh] of wanted) {
    while (outdated.has(place)) place = place.nextSibling;
    const node = present.get(key) ?? fresh;
    if (node !== fresh) updateNode(node, fresh);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && (node.contains(selection.anchorNode) || node.contains(selection.focusNode));
}

function updateNode(node, model) {
  if (node.nodeType === Node.TEXT_NODE) return updateText(node, model.data);
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, model);
}

// Only the part that differs is replaced, so that a selection in a growing text stays.
function updateText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

// A row is a list of cells, or { key, cells } if it stands for something that can come and go.
function table(headings, rows) {
  const row = ({ key, cells }) => html("tr", key === undefined ? {} : { "data-key": key }, cells.map(cell => html("td", {}, cell)));
  return html("table", {}, headings && html("tr", { "data-key": "" }, headings.map(heading => html("th", {}, heading))),
    rows.map(given => row(Array.isArray(given) ? { cells: given } : given)));
}

// A button's action is looked up when it is clicked, since update() copies attributes and not listeners.
const actions = {};
const button = (label, action, value = "") => html("button", { type: "button", "data-action": action, value }, label);
addEventListener("click", event => {
  const pressed = event.target.closest("button[data-action]");
  if (pressed) actions[pressed.dataset.action](pressed.value);
});

const pill = (text, tone) => html("span", { class: `pill ${tone}` }, text);
const number = value => Math.round(value).toLocaleString("en-US");
const percent = (part, whole) => whole ? `${Math.round(100 * part / whole)}%` : "–";
const micros = time => Date.parse(time) * 1e3;

function duration(micros) {
  const seconds = Math.max(micros, 0) / 1e6;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(seconds < 0.1 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

// The server puts its own words for phases and causes in the constant "words", so the page and its verdicts agree.
const place = site => (site.layer >= 0 ? `layer ${site.layer}, ` : "") + (words.phases[site.phase] ?? site.phase);
const doing = at => (at.step ? `step ${at.step}, ` : "") + place(at) + (at.waiting_for >= 0 ? `, waiting for rank ${at.waiting_for}` : "");
