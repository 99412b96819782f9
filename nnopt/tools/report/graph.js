// The graph before and after, as SVG. Only what is in or near sight exists as elements, so size costs nothing.

const MARGIN = 24;
/** This many of the graph's pixels above and below the visible part are drawn too, so that scrolling shows no gaps. */
const OVERDRAW = 1000;
/** The strip beside a graph has at most this many bars, since it is only a few hundred pixels tall. */
const STRIP_ROWS = 160;

/** An op of the optimized graph has the time of the calls that it makes. */
function timeOps(graph) {
  const callsOf = groupBy(kernels, (kernel) => kernel.op);
  graph.nodes.filter(({ role }) => role === "op").forEach((node, i) => {
    node.calls = callsOf.get(i) ?? [];
    if (!node.calls.length) return;
    const time = duration(totalTime(node.calls));
    node.label = node.calls.length > 1 ? `total ${time}` : time;
    node.about = `${time} in ${node.calls.length > 1 ? count(node.calls.length, "kernel call") : node.calls[0].kernel}`;
  });
}

/** The ops that were read never ran as such. So a source node shows its total once, on the last of its ops. */
function timeSourceNodes(graph) {
  for (const ops of groupBy(graph.nodes.filter(({ role }) => role === "op"), ({ sources }) => sources[0]).values()) {
    const last = ops.at(-1);
    const sources = [...new Set(ops.flatMap((op) => op.sources))];
    for (const op of ops) op.sources = sources;
    const calls = kernelsOf(last.sources);
    const fate = fates.get(last.sources[0]);
    for (const op of ops) op.calls = calls;
    if (calls.length) {
      const [time, isShared] = [duration(totalTime(calls)), areShared(calls, last.sources)];
      last.label = `${isShared ? "shared" : "node"} ${time}`;
      last.about = `${time} for the whole node, in ${count(calls.length, "kernel call")}${isShared ? " shared with other nodes" : ""}`;
    } else if (fate?.isRemoved) {
      for (const op of ops) op.remover = fate.step.rule;
    }
  }
}

/** A node's colour, from the page's through yellow to orange. The square root sets middling kernels apart from trivial ones. */
function heat(share) {
  const level = Math.round(200 * Math.sqrt(share));
  return level <= 100
    ? `color-mix(in oklab, var(--warm) ${level}%, var(--page))`
    : `color-mix(in oklab, var(--hot) ${level - 100}%, var(--warm))`;
}

const head = (text, room) => (text.length > room ? `${text.slice(0, room - 1)}…` : text);
const tail = (text, room) => (text.length > room ? `…${text.slice(1 - room)}` : text);

function drawNode(node, slowest) {
  const [x, y, width, height] = node.box;
  const isOp = node.role === "op";
  const time = node.label ?? "";
  const removal = node.remover && `removed by ${node.remover}`;
  const tip = [node.title, ...node.types, ...node.constants.map((type) => `with ${type}`), names(node.sources), node.about, removal];
  const second = isOp ? (data.sources[node.sources[0]] ?? "") : node.role;
  const type = node.types[0].replace("float", "f").replaceAll(", ", "×");
  const inset = isOp ? 9 : 18;
  return svg(
    "g",
    {
      class: !isOp ? "node port" : removal ? "node removed" : "node",
      transform: `translate(${x} ${y})`,
      style: `--heat: ${heat(node.seconds / slowest)}`,
      click: (event) => select(node.sources, event.currentTarget, { node }),
    },
    svg("title", {}, tip.filter(Boolean).join("\n")),
    svg("rect", { width, height, rx: isOp ? 7 : 22 }),
    svg("text", { x: inset, y: 18, class: "title" }, head(node.title, isOp ? 27 : 25)),
    svg("text", { x: inset, y: 33 }, tail(second, 31)),
    svg("text", { x: inset, y: 47 }, removal ? head(removal, 31) : head(type, (isOp ? 30 : 28) - time.length)),
    svg("text", { x: width - inset, y: 47, "text-anchor": "end", class: "time" }, time),
  );
}

/** An edge without a route shows only while one of its ends is lit. */
function drawEdge([from, to, points], nodes) {
  const [[x0, y0, width, height], [x1, y1]] = [nodes[from].box, nodes[to].box];
  const curve = points.length ? points : [x0, y0 + height / 2, x0 - width, y0, x1 - width, y1, x1, y1 + height / 2];
  const d = `M${curve.slice(0, 2)}C${curve.slice(2)}`;
  return svg("path", { class: points.length ? "edge" : "edge far", d, "marker-end": "url(#arrow)" });
}

/** Gives a function that makes `group` hold an element for each item whose span, from top to bottom, meets a range. */
function layer(group, items, spanOf, draw, isItemLit) {
  const spans = items.map(spanOf);
  const elements = new Map();
  return (top, bottom) =>
    items.forEach((item, i) => {
      if (spans[i][1] >= top && spans[i][0] <= bottom) {
        if (!elements.has(i)) elements.set(i, group.appendChild(draw(item)));
        elements.get(i).classList.toggle("lit", isItemLit(item));
      } else {
        elements.get(i)?.remove();
        elements.delete(i);
      }
    });
}

function makeDraggable(canvas) {
  let distance = 0;
  canvas.addEventListener("pointerdown", () => (distance = 0));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse" || event.target === canvas) return;
    distance += Math.abs(event.movementX) + Math.abs(event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  });
  canvas.addEventListener("click", (event) => distance > 5 && event.stopPropagation(), { capture: true });
}

function graphColumn(graph, title, note) {
  const [width, height] = [graph.width + 2 * MARGIN, graph.height + 2 * MARGIN];
  for (const node of graph.nodes) node.seconds = totalTime(node.calls ?? []);
  const slowest = greatest(graph.nodes.map((node) => node.seconds)) || 1;
  const [edges, boxes] = [svg("g"), svg("g")];
  const isNodeLit = (node) => isLit(node.sources);
  const spanOf = ({ box }) => [box[1], box[1] + box[3]];
  const layers = [
    layer(boxes, graph.nodes, spanOf, (node) => drawNode(node, slowest), isNodeLit),
    layer(
      edges,
      graph.edges,
      ([from, to]) => [spanOf(graph.nodes[from])[0], spanOf(graph.nodes[to])[1]].sort((a, b) => a - b),
      (edge) => drawEdge(edge, graph.nodes),
      ([from, to]) => isNodeLit(graph.nodes[from]) || isNodeLit(graph.nodes[to]),
    ),
  ];
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto", markerUnits: "userSpaceOnUse" };
  const marker = svg("marker", { ...arrow, markerWidth: 7, markerHeight: 7 }, svg("path", { d: "M0 0L8 4L0 8z" }));
  const picture = svg("svg", { viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` }, marker, edges, boxes);
  const canvas = html("div", { class: "canvas", tabindex: 0 }, picture);

  // The strip is the whole graph from top to bottom. Each bar shows the slowest of the nodes at its height.
  const rows = [...groupBy(graph.nodes, ({ box }) => Math.floor((STRIP_ROWS * box[1]) / height)).values()];
  const marks = rows.map((nodes) => {
    const [top, tall] = [nodes[0].box[1] + MARGIN, nodes[0].box[3]].map((length) => (100 * length) / height);
    const share = greatest(nodes.map((node) => node.seconds)) / slowest;
    return html("i", { style: `top: ${top}%; height: ${tall}%; width: ${percent(share)}` });
  });
  const frame = html("b");
  const strip = html("div", { class: "strip", title: "Time along the whole graph; click to go there" }, marks, frame);

  let zoom = 0;
  // A hidden graph has no size, and keeps the range that it last showed.
  let range = [0, 0];
  const draw = () => {
    const [top, tall, whole] = [canvas.scrollTop, canvas.clientHeight, canvas.scrollHeight];
    if (zoom && tall) {
      frame.style.top = `${(100 * top) / whole}%`;
      frame.style.height = `${(100 * tall) / whole}%`;
      range = [top / zoom - OVERDRAW, (top + tall) / zoom + OVERDRAW];
    }
    for (const update of layers) update(...range);
  };
  const centre = ({ box }) => {
    canvas.scrollTo(
      (box[0] + box[2] / 2 + MARGIN) * zoom - canvas.clientWidth / 2,
      (box[1] + box[3] / 2 + MARGIN) * zoom - canvas.clientHeight / 2,
    );
    draw();
  };
  const zoomTo = (wanted) => {
    const x = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
    const y = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
    zoom = Math.min(Math.max(wanted, 0.05), 2);
    fill(picture, { width: width * zoom, height: height * zoom }, []);
    canvas.scrollTo(x * canvas.scrollWidth - canvas.clientWidth / 2, y * canvas.scrollHeight - canvas.clientHeight / 2);
    draw();
  };
  const zoomByWheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomTo(zoom * Math.exp(-event.deltaY / 300));
  };
  canvas.addEventListener("wheel", zoomByWheel, { passive: false });
  canvas.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(canvas);
  makeDraggable(canvas);
  strip.addEventListener("click", (event) => {
    const y = ((event.clientY - strip.getBoundingClientRect().top) / strip.clientHeight) * height;
    centre(graph.nodes.reduce((a, b) => (Math.abs(b.box[1] - y) < Math.abs(a.box[1] - y) ? b : a)));
  });

  const light = () => {
    marks.forEach((mark, i) => mark.classList.toggle("lit", rows[i].some(isNodeLit)));
    draw();
  };
  follow(canvas, light, () => {
    const isNew = !zoom;
    if (isNew) zoomTo(Math.min(Math.max(canvas.clientWidth / width, 0.8), 1));
    const lit = graph.nodes.filter(isNodeLit);
    const chosen = graph.nodes.find((node) => node === target.node) ?? lit.findLast((node) => node.calls?.includes(target.kernel));
    const slowestLit = lit.filter(({ label }) => label).sort((a, b) => b.seconds - a.seconds)[0] ?? lit[0];
    const node = chosen ?? slowestLit ?? (isNew && graph.nodes[0]);
    if (node) centre(node);
  });

  finders.push((holds) =>
    graph.nodes
      .filter((node) => node.role === "op" && holds(node.title))
      .map((node) => ({ kind: `Op ${title.toLowerCase()}`, text: node.title, sources: node.sources, tab: "graphs", target: { node } })),
  );

  const bar = html(
    "div",
    { class: "bar" },
    html("h2", {}, title),
    html("span", { class: "faint", title: note }, note),
    html("span", { class: "ramp", title: `Time, from 0 to ${duration(slowest)}` }),
    key("−", "Zoom out", () => zoomTo(zoom / 1.3)),
    key("+", "Zoom in", () => zoomTo(zoom * 1.3)),
  );
  return html("div", { class: "column" }, bar, html("div", { class: "row" }, canvas, strip));
}

function showGraphs(section) {
  if (data.noGraphs) return section.append(html("p", { class: "notice" }, data.noGraphs));
  timeSourceNodes(data.graphs[0]);
  timeOps(data.graphs[1]);
  section.append(
    graphColumn(data.graphs[0], "Before", `${count(data.ops[0], "op")}, with a total for each node`),
    graphColumn(data.graphs[1], "After", `${count(data.ops[1], "op")}, each as measured`),
  );
}
