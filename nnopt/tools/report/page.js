// What the views share: the data, the selection, and the making of elements. Strings only ever become text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const kernels = data.profile.kernels;

// Inputs and outputs come from no node, so they are selected under names of their own.
for (const node of data.graphs.flatMap((graph) => graph.nodes).filter(({ role }) => role !== "op")) {
  const name = `${node.role} ${node.title}`;
  node.sources = [data.sources.includes(name) ? data.sources.indexOf(name) : data.sources.push(name) - 1];
}

/** For each source node that a rule removed, or merged with others, the step that did so. */
const fates = new Map(data.fates.map(([source, number, isRemoved]) => [source, { step: data.steps[number - 1], isRemoved }]));

/** A branch or a loop stands for the nodes inside it too. */
const holders = (data.graphs[0]?.nodes ?? []).filter(({ role, title }) => role === "op" && ["if", "scan", "while"].includes(title));
const withInner = (source) => [source, ...holders.filter(({ sources }) => sources[0] === source).flatMap(({ sources }) => sources)];

const tabs = [...document.querySelectorAll("[role=tab]")];

function openTab(id) {
  for (const tab of tabs) {
    const own = tab.getAttribute("aria-controls");
    tab.setAttribute("aria-selected", own === id);
    document.getElementById(own).hidden = own !== id;
  }
}

/** The views' search functions. Each takes a predicate on text and gives matches: `{ kind, text, sources, tab, target }`. */
const finders = [];

/** The selection is a set of source nodes. Whatever came from one of them is lit, in every view. */
let selection = new Set();
/** The very thing that was chosen, if any, which its view brings into sight: a `kernel`, a `node`, a `rule` or a `line`. */
let target = {};
const watchers = [];
const isLit = (sources) => sources.some((source) => selection.has(source));

/** `origin` is the element that was clicked, whose view should stay where it is. */
function select(sources, origin = null, chosen = {}) {
  selection = new Set(sources);
  target = chosen;
  for (const watcher of watchers) watcher(origin);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const key = (label, title, click) => html("button", { class: "key", title, click }, label);

const digits = (value) => value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const names = (sources) => sources.map((source) => data.sources[source]).join(", ");
const totalTime = (calls) => calls.reduce((sum, call) => sum + call.seconds, 0);
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function scaled(value, step, units) {
  let power = 0;
  for (; value >= step && power < units.length - 1; power++) value /= step;
  return `${Number.isInteger(value) ? value : digits(value)} ${units[power]}`.trim();
}

const duration = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);
const bytes = (number) => scaled(number, 1024, ["B", "KiB", "MiB", "GiB"]);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

const kernelsBySource = new Map();
for (const kernel of kernels) {
  for (const source of kernel.sources) {
    if (!kernelsBySource.has(source)) kernelsBySource.set(source, []);
    kernelsBySource.get(source).push(kernel);
  }
}

/** The kernel calls that do some work for these source nodes. */
const kernelsOf = (sources) => [...new Set(sources.flatMap((source) => kernelsBySource.get(source) ?? []))];

/** Whether these calls work for other source nodes too. A call is timed whole, so no part of it is any one node's. */
function areShared(calls, sources) {
  const own = new Set(sources);
  return calls.some((call) => call.sources.some((source) => !own.has(source)));
}

/** Keeps a view in step with the selection. One that is hidden cannot scroll, so it catches up when it is shown. */
function follow(view, light, reveal) {
  let isBehind = true;
  const catchUp = () => {
    if (isBehind && view.clientHeight) {
      isBehind = false;
      reveal();
    }
  };
  new ResizeObserver(catchUp).observe(view);
  watchers.push((origin) => {
    isBehind = (selection.size > 0 || Object.keys(target).length > 0) && !view.contains(origin);
    light();
    catchUp();
  });
}
