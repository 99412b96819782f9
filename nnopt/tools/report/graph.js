// The graph before and after, as SVG.

const MARGIN = 24;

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
  const time = node.seconds ? duration(node.seconds) : "";
  const tip = [node.title, ...node.types, ...node.constants.map((type) => `with ${type}`), names(node.sources), time];
  const second = isOp ? (data.sources[node.sources[0]] ?? "") : node.role;
  const type = node.types[0].replace("float", "f").replaceAll(", ", "×");
  const inset = isOp ? 9 : 18;
  return svg(
    "g",
    {
      class: isOp ? "node" : "node port",
      transform: `translate(${x} ${y})`,
      style: `--heat: ${heat(node.seconds / slowest)}`,
      click: (event) => select(node.sources, event.currentTarget),
    },
    svg("title", {}, tip.filter(Boolean).join("\n")),
    svg("rect", { width, height, rx: isOp ? 7 : 22 }),
    svg("text", { x: inset, y: 18, class: "title" }, head(node.title, isOp ? 27 : 25)),
    svg("text", { x: inset, y: 33 }, tail(second, 31)),
    svg("text", { x: inset, y: 47 }, head(type, (isOp ? 30 : 28) - time.length)),
    svg("text", { x: width - inset, y: 47, "text-anchor": "end" }, time),
  );
}

/** An edge without a route shows only while one of its ends is lit. */
function drawEdge([from, to, points], nodes) {
  const [[x0, y0, width, height], [x1, y1]] = [nodes[from].box, nodes[to].box];
  const curve = points.length ? points : [x0, y0 + height / 2, x0 - width, y0, x1 - width, y1, x1, y1 + height / 2];
  const d = `M${curve.slice(0, 2)}C${curve.slice(2)}`;
  return svg("path", { class: points.length ? "edge" : "edge far", d, "marker-end": "url(#arrow)" });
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
  const slowest = greatest(graph.nodes.map((node) => node.seconds)) || 1;
  const boxes = graph.nodes.map((node) => drawNode(node, slowest));
  const edges = graph.edges.map((edge) => drawEdge(edge, graph.nodes));
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto", markerUnits: "userSpaceOnUse" };
  const marker = svg("marker", { ...arrow, markerWidth: 7, markerHeight: 7 }, svg("path", { d: "M0 0L8 4L0 8z" }));
  const picture = svg("svg", { viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` }, marker, edges, boxes);
  const canvas = html("div", { class: "canvas", tabindex: 0 }, picture);

  // The strip is the whole graph from top to bottom, with a bar for each node's time.
  const marks = graph.nodes.map(({ box, seconds }) => {
    const [top, tall] = [box[1] + MARGIN, box[3]].map((length) => (100 * length) / height);
    return html("i", { style: `top: ${top}%; height: ${tall}%; width: ${percent(seconds / slowest)}` });
  });
  const frame = html("b");
  const strip = html("div", { class: "strip", title: "Time along the whole graph; click to go there" }, marks, frame);

  let zoom = 0;
  const centre = ({ box }) =>
    canvas.scrollTo(
      (box[0] + box[2] / 2 + MARGIN) * zoom - canvas.clientWidth / 2,
      (box[1] + box[3] / 2 + MARGIN) * zoom - canvas.clientHeight / 2,
    );
  const placeFrame = () => {
    frame.style.top = `${(100 * canvas.scrollTop) / canvas.scrollHeight}%`;
    frame.style.height = `${(100 * canvas.clientHeight) / canvas.scrollHeight}%`;
  };
  const zoomTo = (wanted) => {
    const x = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
    const y = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
    zoom = Math.min(Math.max(wanted, 0.05), 2);
    fill(picture, { width: width * zoom, height: height * zoom }, []);
    canvas.scrollTo(x * canvas.scrollWidth - canvas.clientWidth / 2, y * canvas.scrollHeight - canvas.clientHeight / 2);
    placeFrame();
  };
  const zoomByWheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomTo(zoom * Math.exp(-event.deltaY / 300));
  };
  canvas.addEventListener("wheel", zoomByWheel, { passive: false });
  canvas.addEventListener("scroll", placeFrame);
  makeDraggable(canvas);
  strip.addEventListener("click", (event) => {
    const y = ((event.clientY - strip.getBoundingClientRect().top) / strip.clientHeight) * height;
    centre(graph.nodes.reduce((a, b) => (Math.abs(b.box[1] - y) < Math.abs(a.box[1] - y) ? b : a)));
  });

  const light = () => {
    const lit = graph.nodes.map((node) => isLit(node.sources));
    for (const elements of [boxes, marks]) elements.forEach((element, i) => element.classList.toggle("lit", lit[i]));
    graph.edges.forEach(([from, to], i) => edges[i].classList.toggle("lit", lit[from] || lit[to]));
  };
  follow(canvas, light, () => {
    const isNew = !zoom;
    if (isNew) zoomTo(Math.min(Math.max(canvas.clientWidth / width, 0.8), 1));
    const lit = graph.nodes.filter((node) => isLit(node.sources));
    const node = lit.length ? lit.reduce((a, b) => (b.seconds > a.seconds ? b : a)) : isNew && graph.nodes[0];
    if (node) centre(node);
  });

  finders.push((holds) =>
    graph.nodes
      .filter((node) => node.role === "op" && holds(node.title))
      .map((node) => ({ kind: `Op ${title.toLowerCase()}`, sources: node.sources, tab: "graphs", show: () => centre(node) })),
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
  section.append(
    graphColumn(data.graphs[0], "Before", `${count(data.ops[0], "op")}, timed by their kernels`),
    graphColumn(data.graphs[1], "After", `${count(data.ops[1], "op")}, fused and timed`),
  );
}
