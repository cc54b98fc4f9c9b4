// Names from the model reach the page only as text nodes, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const nodes = data.nodes.map(([name, op, homes, origin, ...told]) => ({
  name, homes, op: data.shared[op], origin: data.shared[origin], told: told.map((at) => data.shared[at]),
}));
const PAGE = 100;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}
const link = (text, onclick, className = "") => Object.assign(make("button", className, text), { onclick });
const subgraphLink = (at) => link(`subgraph ${at}`, () => showSubgraph(at, true));
const spaced = (parts) => parts.flatMap((part, at) => (at ? [", ", part] : [part]));
const table = (rows) =>
  make("table", "", ...rows.map((row) => make("tr", "", ...row.map((cell) => make("td", "", ...[cell].flat())))));

function nodeList(found) {
  const list = make("ul", "nodes");
  const add = (from) => {
    for (const node of found.slice(from, from + PAGE)) {
      const where = node.homes.length === 1 ? ` on ${data.subgraphs[node.homes[0]].device}` : "";
      list.append(make("li", "", link(node.name, () => showNode(node), "name"), make("span", "hint", node.op + where)));
    }
    if (found.length <= from + PAGE) return;
    const more = make("li", "", link(`Show more (${found.length - from - PAGE} left)`, () => {
      add(from + PAGE);
      more.nextSibling.firstChild.focus();
      more.remove();
    }));
    list.append(more);
  };
  add(0);
  return list;
}

function choose(at) {
  for (const old of document.querySelectorAll(".chosen")) old.classList.remove("chosen");
  const box = byId(`s${at}`);
  if (!box) return;
  for (const element of [box, ...document.querySelectorAll(`.t${at}`)]) element.classList.add("chosen");
  document.querySelector('.box[tabindex="0"]').setAttribute("tabindex", -1);
  box.setAttribute("tabindex", 0);
  const lanes = byId("lanes"), { x, width } = box.getBBox();
  if (x < lanes.scrollLeft || x + width > lanes.scrollLeft + lanes.clientWidth) {
    lanes.scrollLeft = x - lanes.clientWidth / 2;
  }
}

function show(focus, ...parts) {
  byId("details").replaceChildren(...parts);
  byId("details").scrollTop = 0;
  if (focus) byId("details").focus();
}

function showSubgraph(at, focus) {
  const subgraph = data.subgraphs[at];
  const boundary = (title, values, otherwise) => values.length ? [make("h3", "", title), table(values.map(
    ([name, type, size, ends]) => [make("span", "name", name), type, make("span", "number", size),
      ends.length ? spaced(ends.map(subgraphLink)) : otherwise]))] : [];
  choose(at);
  show(focus, make("h3", "", subgraph.title), ...subgraph.facts.map((fact) => make("p", "", fact)),
    ...(subgraph.path ? [make("pre", "", subgraph.path)] : []),
    ...boundary("Reads", subgraph.reads, "input"), ...boundary("Writes", subgraph.writes, "output"),
    make("h3", "", "Nodes"), nodeList(nodes.filter((node) => node.homes.includes(at))));
}

function showNode(node, focus = true) {
  const [decision, ...verdicts] = node.told, parts = nodes.filter((other) => other.origin === node.name);
  const home = node.homes.length ? [", in ", ...spaced(node.homes.map(subgraphLink))] : [];
  choose(node.homes[0] ?? parts.find((part) => part.homes.length)?.homes[0]);
  show(focus, make("h3", "name", node.name), make("p", "", node.op, ...home), make("p", "", decision),
    table(verdicts.map(([device, answer, reason]) =>
      [device, make("span", answer === "accepts" ? "" : "bad", answer), reason])),
    ...(node.origin ? [make("p", "", "It comes from ", link(node.origin, () => search(node.origin), "name"))] : []),
    ...(parts.length ? [make("h3", "", "Nodes that came from it"), nodeList(parts)] : []));
}

function list(found, caption) {
  byId("found").replaceChildren(make("p", "hint", caption), nodeList(found));
  if (found.length) showNode(found[0], false);
}

function search(typed) {
  const words = (byId("search").value = typed).trim().toLowerCase();
  if (!words) return byId("found").replaceChildren();
  const exact = (node) => node.name.toLowerCase() === words;
  const found = nodes.filter((node) => `${node.name}\n${node.op}\n${node.origin}`.toLowerCase().includes(words));
  found.sort((a, b) => exact(b) - exact(a));
  list(found, found.length === 1 ? "1 node matches." : `${found.length || "No"} nodes match.`);
}

// Frames the subgraphs that the lanes show at present, in the chart of the whole plan.
const boxes = [...document.querySelectorAll(".box rect")];
function frame() {
  const marker = document.querySelector("#whole .window"), { scrollLeft, clientWidth } = byId("lanes");
  if (!marker) return;
  const before = (x) => boxes.filter((box) => box.x.baseVal.value + box.width.baseVal.value / 2 < x).length;
  const first = before(scrollLeft), pitch = Number(marker.dataset.pitch);
  marker.setAttribute("x", Number(marker.dataset.left) + first * pitch);
  marker.setAttribute("width", Math.max(2, (before(scrollLeft + clientWidth) - first) * pitch));
}
(byId("lanes").onscroll = window.onresize = frame)();
byId("whole").onclick = (event) => {
  const column = event.target.closest(".column");
  if (column) showSubgraph(Number(column.dataset.first));
};
byId("search").oninput = (event) => search(event.target.value);
byId("lanes").onclick = (event) => {
  const box = event.target.closest(".box");
  if (box) showSubgraph(Number(box.id.slice(1)));
};
byId("lanes").onkeydown = (event) => {
  if (!event.target.matches(".box")) return;
  const at = Number(event.target.id.slice(1)), last = data.subgraphs.length - 1;
  const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last, Enter: at, " ": at }[event.key];
  if (!data.subgraphs[next]) return;
  event.preventDefault();
  byId(`s${next}`).focus();
  showSubgraph(next, event.key === "Enter");
};
for (const button of document.querySelectorAll("[data-blocker], [data-rule]")) {
  const group = data.blockers[button.dataset.blocker] ?? data.rules[button.dataset.rule];
  button.onclick = () => {
    list(group.map((at) => nodes[at]), `Nodes of ${button.textContent}:`);
    byId("details").focus();
  };
}
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
};
const theme = (dark) => {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light theme" : "Dark theme";
  byId("theme").onclick = () => theme(!dark);
};
const system = matchMedia("(prefers-color-scheme: dark)");
(system.onchange = () => theme(system.matches))();
