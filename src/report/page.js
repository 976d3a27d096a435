// Renders the report from the embedded JSON. Strings from the model are set as text, never as markup.
"use strict";

const MAX_LISTED_NODES = 4;
const MIN_ERROR = 1e-9;
const data = JSON.parse(document.getElementById("data").textContent);
const { obstacles = [], notes = [], check, bytes_written: bytesWritten, target } = data.result;
const divergence = check?.divergence;
const views = [];

function getVerdict() {
  if (obstacles.length > 0) return ["Cannot convert", "error"];
  if (check) return { passed: ["Verified", "success"], inconclusive: ["Not verified", "warning"], failed: ["The numbers differ", "error"] }[check.verdict];
  return bytesWritten ? ["Verification skipped", "warning"] : [target ? "No obstacles" : "Read", "success"];
}

function revealNode(name) {
  for (const view of views) view.revealNode(name);
  views[0].section.scrollIntoView({ block: "nearest" });
}

function addRow(id, texts, nodes = []) {
  const table = document.getElementById(id);
  table.parentNode.hidden = false;
  const row = table.insertRow();
  for (const text of texts) row.insertCell().textContent = text;
  const cell = row.insertCell();
  const names = [...new Set(nodes)];
  const listNodes = (maxCount) => {
    const buttons = names.slice(0, maxCount).map((name) => createButton(truncateText(name, 48), () => revealNode(name)));
    cell.replaceChildren(...buttons);
    if (names.length > maxCount) cell.append(createButton(`and ${names.length - maxCount} more`, () => listNodes(Infinity)));
  };
  listNodes(MAX_LISTED_NODES);
}

const createButton = (textContent, onclick) => Object.assign(document.createElement("button"), { textContent, onclick });

function addGraph(title, boxes, marks) {
  if (!boxes?.length) return;
  const view = new GraphView(title, boxes, marks);
  document.getElementById("graphs").append(view.section);
  views.push(view);
}

function addOpCounts() {
  const counts = new Map();
  [data.source, data.converted ?? []].forEach((boxes, side) => {
    for (const [, op] of boxes.filter(([, op]) => !isInputOrOutput({ op }))) {
      if (!counts.has(op)) counts.set(op, [0, 0]);
      counts.get(op)[side]++;
    }
  });
  for (const [op, [before, after]] of [...counts].sort((a, b) => b[1][0] - a[1][0]))
    addRow("ops", [op, before, data.converted ? after : ""]);
}

// Plots the errors on a logarithmic scale, from MIN_ERROR to 1.
function addPlot(layers) {
  const container = document.getElementById("plot");
  container.parentNode.hidden = false;
  const [width, height, left] = [660, 215, 44];
  const plot = appendSvg(container, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Error by layer" });
  const getX = (i) => left + 8 + (i * (width - left - 20)) / Math.max(layers.length - 1, 1);
  const getY = (error) => 10 + (Math.log10(Math.min(Math.max(error, MIN_ERROR), 1)) / Math.log10(MIN_ERROR)) * (height - 40);
  for (const error of [1, 1e-3, 1e-6, MIN_ERROR]) {
    appendSvg(plot, "line", { class: "grid", x1: left, x2: width, y1: getY(error), y2: getY(error) });
    const label = error === 1 ? "1" : (error === MIN_ERROR ? "≤" : "") + error.toExponential(0);
    appendSvg(plot, "text", { class: "small", x: left - 6, y: getY(error) + 4, "text-anchor": "end" }, label);
  }
  appendSvg(plot, "text", { class: "small", x: width / 2, y: height - 8, "text-anchor": "middle" }, `${layers.length} layers, in execution order`);
  appendSvg(plot, "polyline", { class: "curve", points: layers.map((layer, i) => `${getX(i)},${getY(layer.error)}`).join(" ") });
  layers.forEach((layer, i) => {
    const isMarked = divergence?.nodes.includes(layer.node);
    const point = appendSvg(plot, "circle", { class: isMarked ? "point marked" : "point", cx: getX(i), cy: getY(layer.error), r: isMarked ? 5 : 2.5 });
    appendSvg(point, "title", {}, `${layer.node}\n${layer.op}: ${layer.error.toExponential(1)}`);
    point.onclick = () => revealNode(layer.node);
  });
}

function renderReport() {
  const [headline, style] = getVerdict();
  Object.assign(document.getElementById("verdict"), { textContent: headline, className: style });
  document.getElementById("name").textContent = document.title = data.name;
  document.getElementById("command").textContent = "$ " + data.command;
  document.getElementById("text").textContent = data.text;
  if (check?.layers.length > 0) addPlot(check.layers);

  const marks = new Map(obstacles.flatMap(({ text, nodes }) => nodes.map((name) => [name, text])));
  const markDivergence = (name) => (name ? [[name, "The first difference is here."]] : []);
  addGraph("Source", data.source, new Map([...marks, ...markDivergence(divergence?.nodes[0])]));
  addGraph("Converted", data.converted, new Map([...marks, ...markDivergence(divergence?.converted_node)]));
  for (const view of views) view.resetView();
  const [firstMarked] = marks.keys();
  views.forEach((view, side) => {
    const name = firstMarked ?? (side === 0 ? divergence?.nodes[0] : divergence?.converted_node);
    if (name) view.revealNode(name);
  });

  for (const { code, text, nodes } of obstacles) addRow("obstacles", [code, text], nodes);
  for (const { code, text, nodes } of notes) addRow("changes", ["note", code, text], nodes);
  for (const { pattern, rewrite, reason, nodes } of data.changes.sort((a, b) => !a.reason - !b.reason || b.nodes.length - a.nodes.length))
    addRow("changes", [rewrite, pattern, reason || "simplification"], nodes);
  addOpCounts();
}

renderReport();
