// Shows a graph as nested scopes. Only expanded scopes are laid out, so large graphs render quickly.
"use strict";

const MAX_INITIAL_BOXES = 45;
const MAX_BOXES = 300;
const MAX_CHILDREN = 30;

function appendSvg(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const truncateText = (text, maxLength) => (text.length > maxLength ? "…" + text.slice(1 - maxLength) : text);
const isInputOrOutput = (node) => ["input", "output", "not imported"].includes(node.op);

// A scope has a label and children; a node has no children.
function buildScope(label, nodes, depth) {
  const groups = new Map();
  for (const node of nodes) {
    const key = !isInputOrOutput(node) && depth < node.path.length - 1 ? node.path[depth] : node;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(node);
  }
  const [[firstKey, firstNodes] = []] = groups;
  if (groups.size === 1 && firstNodes.length > 1) return buildScope(label + firstKey + "/", nodes, depth + 1);
  const children = [...groups].map(([key, members]) =>
    members.length > 1 ? buildScope(key + "/", members, depth + 1) : members[0],
  );
  const ioNodes = depth === 0 ? children.filter(isInputOrOutput) : [];
  return makeScope(label, [...ioNodes, ...groupIntoChunks(children.filter((child) => !ioNodes.includes(child)))]);
}

// Many models have no scopes, or hundreds of siblings. Those are grouped into chunks in execution order.
function groupIntoChunks(items) {
  if (items.length <= MAX_CHILDREN) return items;
  const length = Math.max(12, Math.ceil(items.length / MAX_CHILDREN));
  const chunks = [];
  for (let first = 0; first < items.length; first += length) {
    const chunk = items.slice(first, first + length);
    const label = `${truncateText(chunk[0].label, 14)} to ${truncateText(chunk.at(-1).label, 14)}`;
    chunks.push(chunk.length > 1 ? makeScope(label, groupIntoChunks(chunk)) : chunk[0]);
  }
  return chunks;
}

function makeScope(label, children) {
  const count = children.reduce((sum, child) => sum + child.count, 0);
  const scope = { label, children, count, isOpen: false, isMarked: children.some((child) => child.isMarked) };
  for (const child of children) child.parent = scope;
  return scope;
}

class GraphView {
  // `marks` maps a node name to the message that it is highlighted with.
  constructor(title, boxes, marks) {
    this.nodes = boxes.map(([name, op, attributes, type, predecessors, constants]) => {
      const path = name.split("/").filter(Boolean);
      const isMarked = marks.has(name) || op === "not imported";
      return { name, op, attributes, type, predecessors, constants, path, label: path.at(-1) ?? "", count: 1, isMarked };
    });
    this.marks = marks;
    this.root = buildScope("", this.nodes, 0);
    this.section = document.getElementById("view").content.firstElementChild.cloneNode(true);
    this.canvas = this.section.querySelector(".canvas");
    this.details = this.section.querySelector(".details");
    this.section.querySelector("h2").textContent = `${title}: ${this.nodes.filter((node) => !isInputOrOutput(node)).length} ops`;
    this.section.querySelector("input").onkeydown = (event) => event.key === "Enter" && this.findNextMatch(event.target.value);
    const [zoomOut, zoomIn, reset] = this.section.querySelectorAll("button");
    zoomOut.onclick = () => this.setZoom(this.zoom / 1.3);
    zoomIn.onclick = () => this.setZoom(this.zoom * 1.3);
    reset.onclick = () => this.resetView();
  }

  getVisibleItems(scope = this.root) {
    return scope.children.flatMap((child) => (child.isOpen ? this.getVisibleItems(child) : [child]));
  }

  closeAll(scope = this.root) {
    scope.isOpen = scope === this.root;
    for (const child of scope.children) if (child.children) this.closeAll(child);
  }

  // Expands the largest scopes while at most MAX_INITIAL_BOXES are visible.
  resetView() {
    this.closeAll();
    for (;;) {
      const visible = this.getVisibleItems();
      const canExpand = (item) => item.children && visible.length + item.children.length <= MAX_INITIAL_BOXES;
      const [largest] = visible.filter(canExpand).sort((a, b) => b.count - a.count);
      if (!largest) break;
      largest.isOpen = true;
    }
    this.zoom = this.selected = undefined;
    this.drawGraph(this.nodes[0]);
  }

  openScope(item) {
    if (this.getVisibleItems().length > MAX_BOXES) this.closeAll();
    for (let scope = item.children ? item : item.parent; scope; scope = scope.parent) scope.isOpen = true;
  }

  selectNode(node, name = node.name) {
    this.openScope(node);
    this.selected = node;
    const constants = node.constants && `with the constants ${node.constants}`;
    const description = [node.op, node.attributes, "→", node.type, constants].filter(Boolean).join(" ");
    const lines = [name, this.marks.get(name), node.op === "not imported" ? "Nodes that depend on an import error are not shown." : description];
    this.details.textContent = lines.filter(Boolean).join("\n");
    this.drawGraph(node);
  }

  // A node that failed to import is not in the graph, so the placeholder for it is selected instead.
  revealNode(name) {
    const node = this.nodes.find((each) => each.name === name) ?? this.nodes.find((each) => each.op === "not imported");
    if (node) this.selectNode(node, name);
  }

  // Continues after the selected match.
  findNextMatch(text) {
    const matches = this.nodes.filter((node) => `${node.name} ${node.op}`.toLowerCase().includes(text.toLowerCase()));
    if (matches.length > 0) this.selectNode(matches[(matches.indexOf(this.selected) + 1) % matches.length]);
    else this.details.textContent = "No node or op matches the search.";
  }

  computeLayout() {
    const layout = new dagre.graphlib.Graph({ compound: true });
    layout.setGraph({ ranksep: 26, nodesep: 18, edgesep: 8, marginx: 16, marginy: 16 });
    const ids = new Map();
    const addItem = (item) => {
      ids.set(item, `n${ids.size}`);
      const lines = item.children
        ? [truncateText(item.label, 34), `${item.count} ops`]
        : isInputOrOutput(item) && item.name ? [truncateText(item.name, 34), item.type] : [item.op, truncateText(item.label, 26)];
      const width = 20 + Math.max(7.2 * lines[0].length, 6.2 * lines[1].length);
      layout.setNode(ids.get(item), item.isOpen ? { item } : { item, lines, width, height: 36 });
      if (item.parent !== this.root) layout.setParent(ids.get(item), ids.get(item.parent));
      if (item.isOpen) item.children.forEach(addItem);
    };
    this.root.children.forEach(addItem);
    const getBoxId = (item) => ids.get(item) ?? getBoxId(item.parent);
    for (const node of this.nodes) {
      for (const from of node.predecessors.map((index) => getBoxId(this.nodes[index]))) {
        if (from !== getBoxId(node)) layout.setEdge(from, getBoxId(node), {});
      }
    }
    dagre.layout(layout);
    return { layout, getBoxId };
  }

  drawBox({ item, lines, x, y, width, height }) {
    const kinds = { scope: item.children, io: isInputOrOutput(item), marked: item.isMarked, selected: item === this.selected };
    const classes = item.isOpen ? ["frame"] : ["box", ...Object.keys(kinds).filter((kind) => kinds[kind])];
    const group = appendSvg(this.svgRoot, "g", { class: classes.join(" "), transform: `translate(${x},${y})` });
    appendSvg(group, "rect", { x: -width / 2, y: -height / 2, width, height, rx: isInputOrOutput(item) ? 16 : 5 });
    appendSvg(group, "title", {}, item.children ? item.label : `${item.name}\n${item.type}`);
    if (item.isOpen) appendSvg(group, "text", { class: "small", x: 5 - width / 2, y: 11 - height / 2 }, truncateText(item.label, width / 7));
    lines?.forEach((line, i) => appendSvg(group, "text", { class: i ? "small" : "", y: 14 * i - 3, "text-anchor": "middle" }, line));
    group.onclick = () => {
      if (!item.children) return this.selectNode(item);
      if (item.isOpen) this.closeAll(item);
      else this.openScope(item);
      this.drawGraph(item);
    };
  }

  drawGraph(center) {
    const { layout, getBoxId } = this.computeLayout();
    this.size = layout.graph();
    this.canvas.replaceChildren();
    this.svgRoot = appendSvg(this.canvas, "svg", { viewBox: `0 0 ${this.size.width} ${this.size.height}` });
    const boxes = layout.nodes().map((id) => layout.node(id));
    for (const box of boxes) if (box.item.isOpen) this.drawBox(box);
    for (const { points } of layout.edges().map((edge) => layout.edge(edge))) {
      const bends = points.slice(1, -1).map((p, i) => `Q${p.x},${p.y} ${(p.x + points[i + 2].x) / 2},${(p.y + points[i + 2].y) / 2}`);
      appendSvg(this.svgRoot, "path", { class: "edge", d: `M${points[0].x},${points[0].y}${bends.join("")}L${points.at(-1).x},${points.at(-1).y}` });
    }
    for (const box of boxes) if (!box.item.isOpen) this.drawBox(box);
    this.setZoom(this.zoom ?? Math.max(0.7, Math.min(1, this.canvas.clientWidth / this.size.width)));
    const { x, y, height } = layout.node(getBoxId(center));
    this.canvas.scrollTo(x * this.zoom - this.canvas.clientWidth / 2, (y - height / 2) * this.zoom - this.canvas.clientHeight / 2);
  }

  setZoom(zoom) {
    this.zoom = zoom;
    this.svgRoot.setAttribute("width", this.size.width * zoom);
    this.svgRoot.setAttribute("height", this.size.height * zoom);
  }
}
