"use strict";
const $ = selector => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const view = $("#view");
const WIDTH = 150, HEIGHT = 34, COLUMN = 166, ROW = 54, MARGIN = 50, ZOOM_STEP = 1.4, FIRST_ROWS = 50;
// What the frameworks call some builtins, for the search.
const ALIASES = { LOGISTIC: "sigmoid", FULLY_CONNECTED: "dense linear", CONV_2D: "conv2d", WHILE: "loop", IF: "cond" };

// Text from the model is only ever added as text nodes.
const maker = create => (tag, attributes = {}, ...children) => {
  const element = create(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
};
const html = maker(tag => document.createElement(tag));
const svg = maker(tag => document.createElementNS($("#graph").namespaceURI, tag));
const button = (text, onclick) => Object.assign(html("button", {}, text), { onclick });
const fill = (list, rows) =>
  list.replaceChildren(...rows.flatMap(([label, ...value]) => [html("dt", {}, label), html("dd", {}, ...value)]));

const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const mean = values => values.reduce((sum, value) => sum + value, 0) / values.length;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const ending = (text, most) => (text.length > most ? "\u2026" + text.slice(1 - most) : text);
const beginning = (text, most) => (text.length > most ? text.slice(0, most - 1) + "\u2026" : text);
const scaled = (base, units) => value => {
  if (!value) return "";
  const power = Math.min(Math.floor(Math.log(value) / Math.log(base)), units.length - 1);
  return (value / base ** power).toFixed(power ? 1 : 0) + units[power];
};
const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB"]);
function showError(value) {
  if (value === null) return "not measured";
  return value ? value.toPrecision(2) : "0";
}
const MEASURES = {
  weights: { title: "Weights by layer", label: "weights", show: bytes },
  macs: { title: "Multiply-adds by layer", label: "multiply-adds", show: scaled(1000, ["", " k", " M", " G", " T"]) },
  memory: { title: "Activation memory over time", label: "activations", show: bytes },
};
if (data.hasErrors) MEASURES.error = { title: "Error by layer (relative RMS)", label: "error", show: showError };
const shown = (node, key) => MEASURES[key].show(node[key]);
const isOperator = node => "memory" in node;

const graphs = data.graphs.length ? data.graphs : [{ name: "", nodes: [] }];
const allNodes = graphs.flatMap(each => each.nodes);
let graph = null, selected = null, zoom = 1;
let order = { key: "weights", isDescending: true }, showsAllRows = false;

// The model

function link(graph, number) {
  graph.number = number;
  graph.operators = graph.nodes.filter(isOperator);
  graph.nodes.forEach((node, index) => {
    Object.assign(node, { graph, index, users: [], operands: node.from.map(at => graph.nodes[at]) });
    node.text = [node.kind, ALIASES[node.kind], node.name, node.options].join(" ").toLowerCase();
    for (const operand of node.operands) operand.users.push(node);
    for (const call of node.calls ?? []) {
      graphs[call.graph].caller ??= node;
      graphs[call.graph].role ??= call.role;
    }
  });
}

// The drawing

// Each node goes just above its first use, and in its row as near to its operands as it can.
function layOut() {
  const { nodes } = graph, rows = (graph.rows = []);
  for (const node of nodes) node.row = largest(node.operands, operand => operand.row + 1);
  for (const node of [...nodes].reverse()) {
    if (node.users.length) node.row = node.users.reduce((least, user) => Math.min(least, user.row), Infinity) - 1;
    (rows[node.row] ??= []).unshift(node);
  }
  rows.forEach(row => {
    for (const node of row) node.x = node.operands.length ? mean(node.operands.map(operand => operand.x)) : 0;
    row.sort((a, b) => a.x - b.x);
    row.forEach((node, index) => (node.x = (index - (row.length - 1) / 2) * COLUMN));
  });
  const reach = largest(nodes, node => node.x) + WIDTH / 2 + 2 * MARGIN;
  for (const node of nodes) [node.x, node.y] = [node.x + reach, node.row * ROW + 16];
  [graph.width, graph.height] = [2 * reach, rows.length * ROW + 16];
}

// An edge that skips rows swings out to the side, clear of the nodes between.
function edge(from, to) {
  const top = from.y + HEIGHT, skipped = to.row - from.row - 1;
  if (!skipped) return `M${from.x},${top}C${from.x},${to.y} ${to.x},${top} ${to.x},${to.y}`;
  const side = from.x + to.x < graph.width - 1 ? -1 : 1;
  const widest = largest(graph.rows.slice(from.row + 1, to.row), row => row?.length ?? 0);
  const x = graph.width / 2 + side * (widest * COLUMN / 2 + Math.min(2 * skipped, 2 * MARGIN - 16));
  return `M${from.x},${top}C${from.x},${top + 16} ${x},${top} ${x},${top + 24}V${to.y - 24}` +
    `C${x},${to.y} ${to.x},${to.y - 16} ${to.x},${to.y}`;
}

function box(node) {
  const isEnd = !isOperator(node), type = (node.out ?? node.in)[0] ?? "";
  const element = svg("g", { class: "node", transform: `translate(${node.x},${node.y})` },
    svg("title", {}, node.name),
    svg("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: isEnd ? HEIGHT / 2 : 5 }),
    svg("text", { y: 14 }, isEnd ? ending(node.name, 20) : beginning(node.kind, 20)),
    svg("text", { y: 27 }, beginning(type.replace(/<.*/, ""), 26)));
  element.classList.toggle("end", isEnd);
  element.classList.toggle("layer", node.macs > 0);
  element.onclick = () => select(node === selected ? null : node, { centers: false });
  return element;
}

function drawGraph() {
  const edges = svg("g"), boxes = svg("g");
  for (const node of graph.nodes) {
    node.parts = [boxes.appendChild(box(node))];
    for (const operand of node.operands) {
      const path = edges.appendChild(svg("path", { d: edge(operand, node) }));
      node.parts.push(path);
      operand.parts.push(path);
    }
  }
  $("#graph").setAttribute("viewBox", `0 0 ${graph.width} ${graph.height}`);
  $("#graph").replaceChildren(edges, boxes);
  setZoom(clamp((view.clientWidth - 20) / graph.width, 0.8, 1));
  centerOn(graph.width / 2, 0);
}

const centerOn = (x, y) => view.scrollTo(x * zoom - view.clientWidth / 2, y * zoom - view.clientHeight / 2);
const centerOnSelection = () => selected && centerOn(selected.x, selected.y + HEIGHT / 2);

function setZoom(value) {
  const x = Math.min((view.scrollLeft + view.clientWidth / 2) / zoom, graph.width - view.clientWidth / 2 / zoom);
  const y = (view.scrollTop + view.clientHeight / 2) / zoom, fitted = graph.width * zoom <= view.clientWidth;
  zoom = clamp(value, 0.1, 2);
  Object.assign($("#graph").style, { width: `${graph.width * zoom}px`, height: `${graph.height * zoom}px` });
  centerOn(fitted ? graph.width / 2 : x, y);
  centerOnSelection();
}

// The charts: one bar for each operator, in the order in which they run.

function drawChart(key) {
  const { operators } = graph, count = operators.length, most = largest(operators, node => node[key] ?? 0);
  if (!most) return [];
  const width = Math.max(key == "memory" ? 1 : 0.8, count / 500), rest = `largest ${MEASURES[key].show(most)}`;
  const bar = (node, index) => (node[key] ? `M${index},100v${-Math.max(96 * node[key] / most, 1)}h${width}V100z` : "");
  const value = html("span", {}, rest), name = html("bdi", { dir: "ltr" });
  const settings = { viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none", tabindex: 0, "aria-label": MEASURES[key].title };
  const chart = svg("svg", { class: "chart", id: key, ...settings },
    svg("path", { d: operators.map(bar).join(""), fill: `var(--${key})` }), svg("line", { y2: 100 }));
  const pointed = event => {  // bars may be thinner than a pixel, so the tallest one near the pointer counts
    const { left, width } = chart.getBoundingClientRect();
    const at = pixels => clamp(Math.floor((event.clientX - left + pixels) / width * count), 0, count - 1);
    return operators.slice(at(-2), at(2) + 1).reduce((best, node) => (node[key] > best[key] ? node : best));
  };
  chart.onpointermove = event => {
    const node = pointed(event);
    [name.textContent, value.textContent] = [node.name, shown(node, key) || "none"];
  };
  chart.onpointerleave = () => ([name.textContent, value.textContent] = ["", rest]);
  // The table is not scrolled if the chart would go with it.
  const choose = node => select(node, { showsRow: getComputedStyle($("#lists")).overflowY != "visible" });
  const step = by => choose(operators[clamp(operators.indexOf(selected) + by, 0, count - 1)]);
  chart.onclick = event => choose(pointed(event));
  onKeys(chart, { ArrowLeft: () => step(-1), ArrowRight: () => step(1) });
  value.className = "value";
  return [html("h2", {}, MEASURES[key].title, html("span", { class: "name" }, name), value), chart];
}

// The table

function sortedOperators() {
  const { key, isDescending } = order, collator = new Intl.Collator("en", { numeric: true });
  const ascending = key in MEASURES ? (a, b) => a[key] - b[key] : (a, b) => collator.compare(a[key], b[key]);
  const unmeasuredLast = (a, b) => (a[key] === null) - (b[key] === null);
  return [...graph.operators].sort((a, b) => unmeasuredLast(a, b) || (isDescending ? ascending(b, a) : ascending(a, b)));
}

function heading(key, label) {
  const cell = html("th", { "data-key": key }, html("button", {}, label));
  if (key == order.key) cell.setAttribute("aria-sort", order.isDescending ? "descending" : "ascending");
  cell.onclick = () => {
    order = { key, isDescending: key == order.key ? !order.isDescending : key in MEASURES };
    drawTable();
    $(`th[data-key="${key}"] button`).focus();
  };
  return cell;
}

function tableRow(node) {
  const figure = key => html("td", node[key] === null ? { class: "unmeasured" } : {}, shown(node, key));
  const name = html("td", { class: "name", title: node.name }, html("bdi", { dir: "ltr" }, node.name));
  const row = html("tr", { tabindex: -1 }, name, html("td", {}, node.kind), ...graph.measures.map(figure));
  return Object.assign(row, { node, onclick: () => select(node) });
}

function drawTable() {
  graph.measures = Object.keys(MEASURES).filter(key => key == "error" || graph.operators.some(node => node[key]));
  graph.sorted = sortedOperators();
  const headings = graph.measures.map(key => heading(key, MEASURES[key].label));
  $("table").style.setProperty("--measures", graph.measures.map(key => `var(--${key}-width)`).join(" ") || "0");
  $("thead").replaceChildren(html("tr", {}, heading("name", "layer"), heading("kind", "operator"), ...headings));
  $("tbody").replaceChildren();
  for (const node of showsAllRows ? graph.sorted : graph.sorted.slice(0, FIRST_ROWS)) $("tbody").append(tableRow(node));
  $("#more").hidden = $("tbody").rows.length == graph.sorted.length;
  $("#more").textContent = `Show all ${graph.sorted.length} layers`;
  markRow();
}

// A selected layer that is not among the first gets a row below them. Tab stops at one row only.
function markRow() {
  const body = $("tbody"), find = () => [...body.rows].find(row => row.node === selected);
  if (!showsAllRows && body.rows[FIRST_ROWS]?.node !== selected) body.rows[FIRST_ROWS]?.remove();
  if (selected && isOperator(selected) && !find()) body.append(tableRow(selected));
  for (const row of body.querySelectorAll("[tabindex='0']")) {
    row.removeAttribute("aria-selected");
    row.tabIndex = -1;
  }
  const row = find();
  row?.setAttribute("aria-selected", true);
  (row ?? body.rows[0])?.setAttribute("tabindex", 0);
  return row;
}

function showAllRows() {
  showsAllRows = true;
  drawTable();
}

function selectRow(position) {
  position = clamp(position, 0, graph.sorted.length - 1);
  if (position >= FIRST_ROWS && !showsAllRows) showAllRows();
  select(graph.sorted[position]);
  markRow().focus();
}

// Selecting and moving

function drawDetail() {
  $("#detail").hidden = !selected;
  if (!selected) return;
  const node = selected, calls = node.calls ?? [];
  const measured = isOperator(node) ? Object.keys(MEASURES).filter(key => shown(node, key)) : [];
  const costs = measured.map(key => `${MEASURES[key].label} ${shown(node, key)}`).join(", ");
  const facts = [
    [node.kind, node.name],
    ["calls", ...calls.map(call => button(call.role, () => enter(node, call)))],
    ["costs", costs + (costs && calls.length ? " (with one run of each subgraph)" : "")],
    ["options", node.options],
    ["operands", node.in?.join(", ")],
    ["results", node.out?.join(", ")],
  ];
  fill($("#detail dl"), facts.filter(([, value]) => value));
}

function select(node, { centers = true, showsRow = true } = {}) {
  if (node && node.graph !== graph) showGraph(node.graph);
  for (const part of selected?.parts ?? []) part.classList.remove("marked");
  for (const part of node?.parts ?? []) part.classList.add("marked");
  selected = node;
  const step = graph.operators.indexOf(node);
  for (const line of document.querySelectorAll(".chart line")) {
    line.style.display = step < 0 ? "none" : "";
    for (const end of ["x1", "x2"]) line.setAttribute(end, step + 0.4);
  }
  drawDetail();
  const row = markRow();
  if (showsRow) row?.scrollIntoView({ block: "nearest" });
  if (centers) centerOnSelection();
  else node?.parts[0].scrollIntoView({ block: "nearest", inline: "nearest" });
  showCount();
  history.replaceState({ graph: graph.number, node: node?.index }, "");
}

function showGraph(next) {
  [graph, selected, showsAllRows] = [next, null, false];
  $("#graphs").value = graph.number;
  $("#caller").hidden = !graph.caller;
  $("#caller").title = graph.caller?.name ?? "";
  layOut();
  drawGraph();
  $("#charts").replaceChildren(...Object.keys(MEASURES).flatMap(drawChart));
  drawTable();
}

// The browser's Back undoes this.
function visit(next, node = null) {
  if (next !== graph) {
    history.pushState(null, "");
    showGraph(next);
  }
  select(node);
}

function enter(node, call = node?.calls?.find(each => each.role != "condition")) {
  if (!call) return;
  graphs[call.graph].caller = node;  // a subgraph may have several
  visit(graphs[call.graph]);
  view.focus();
}

function leave() {
  if (!graph.caller) return;
  visit(graph.caller.graph, graph.caller);
  view.focus();
}

function restore() {
  showGraph(graphs[history.state?.graph] ?? graphs[0]);
  select(graph.nodes[history.state?.node] ?? null);
}

function move(next) {
  const node = selected ? next(selected) : graph.nodes[0];
  if (node) select(node);
}
const nearest = (node, others) => [...others].sort((a, b) => Math.abs(a.row - node.row) - Math.abs(b.row - node.row))[0];
const beside = (node, by) => graph.rows[node.row][graph.rows[node.row].indexOf(node) + by];

function onKeys(element, actions) {
  element.addEventListener("keydown", event => {
    const isTyping = event.target.matches("input, select") && element !== event.target && event.key != "Escape";
    if (!actions[event.key] || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// Searching, in all graphs

const searchWords = () => $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);

function matches() {
  const words = searchWords();
  return words.length ? allNodes.filter(node => words.every(word => node.text.includes(word))) : [];
}

function showCount() {
  const found = matches(), position = found.indexOf(selected);
  let text = found.length == 1 ? "1 match" : `${found.length} matches`;
  if (position >= 0) text = `${position + 1} of ${found.length}`;
  if (!found.length) text = searchWords().length ? "no match" : "";
  $("#found").textContent = text;
}

function find(step) {
  const found = matches(), position = found.indexOf(selected);
  const first = found.find(node => node.graph === graph) ?? found[0];
  const node = position < 0 ? first : found[(position + step + found.length) % found.length];
  if (node) visit(node.graph, node);
  else select(null);
}

// Starting

graphs.forEach(link);
document.title = $("h1").textContent = data.title;
fill($("#summary"), data.rows);
for (const [output, labels] of Object.entries(data.labels)) {
  const list = html("ol", { start: 0 });
  for (const label of labels) list.append(html("li", {}, label));
  $("#labels").append(html("details", {}, html("summary", {}, `Labels of ${output}`), list));
}
for (const { number, name, role, caller } of graphs) {
  $("#graphs").append(html("option", { value: number }, caller ? `${role} of ${ending(caller.name, 48)}` : name));
}
$("nav").hidden = graphs.length < 2;

$("#graphs").onchange = event => visit(graphs[event.target.value]);
$("#caller").onclick = leave;
$("#search").oninput = () => find(0);
$("#smaller").onclick = () => setZoom(zoom / ZOOM_STEP);
$("#larger").onclick = () => setZoom(zoom * ZOOM_STEP);
$("#close").onclick = () => {
  select(null);
  view.focus();
};
$("#more").onclick = () => {
  showAllRows();
  $("tbody").rows[FIRST_ROWS].focus();
};
const focusedRow = event => graph.sorted.indexOf(event.target.node);
const chooseRow = event => (event.target.node === selected ? enter(selected) : select(event.target.node));
onKeys($("#search"), { Enter: event => find(event.shiftKey ? -1 : 1) });
onKeys(view, {
  ArrowUp: () => move(node => nearest(node, node.operands)),
  ArrowDown: () => move(node => nearest(node, node.users)),
  ArrowLeft: () => move(node => beside(node, -1)),
  ArrowRight: () => move(node => beside(node, 1)),
  Enter: () => enter(selected),
});
onKeys($("tbody"), {
  ArrowUp: event => selectRow(focusedRow(event) - 1),
  ArrowDown: event => selectRow(focusedRow(event) + 1),
  Home: () => selectRow(0),
  End: () => selectRow(Infinity),
  Enter: chooseRow,
  " ": chooseRow,
});
onKeys(document, {
  Escape: () => select(null),
  "/": () => $("#search").select(),
  "+": $("#larger").onclick,
  "-": $("#smaller").onclick,
  u: leave,
  U: leave,
});
addEventListener("popstate", restore);
addEventListener("pageshow", () => ($("#graphs").value = graph.number));
addEventListener("resize", centerOnSelection);
restore();
