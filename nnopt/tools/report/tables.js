// The profile, the rules, and the panel that describes the selection.

const PALETTE = ["#4c78d8", "#f28e3c", "#3aa88f", "#b06bd0", "#e0596b", "#d9b630", "#5bb8dc", "#9a7b62", "#8d97a8"];
const colours = new Map(data.profile.kinds.map(({ kind }, i) => [kind, PALETTE[Math.min(i, PALETTE.length - 1)]]));
const swatch = (kind) => html("span", { class: "swatch", style: `background: ${colours.get(kind)}` });

const selectKernel = (kernel, origin = null) => select(kernel.sources, origin, { kernel });

/** Each column has a title, what to sort by and what to show. A row with sources can be selected. */
function table(columns, records, attributes = {}) {
  const rows = records.map((record) => {
    const cells = columns.map(({ by, show = by, style = "" }) => html("td", { class: style }, show(record)));
    if (!record.sources) return html("tr", {}, cells);
    const click = (event) => select(record.sources, event.currentTarget, "kernel" in record ? { kernel: record } : {});
    return html("tr", { tabindex: 0, click, keydown: (event) => event.key === "Enter" && click(event) }, cells);
  });
  const body = html("tbody", {}, rows);
  const sort = ({ by }, header) => {
    const sign = header.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keys = records.map(by);
    const order = records.map((_, i) => i).sort((a, b) => sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
    for (const i of order) body.append(rows[i]);
  };
  const headers = columns.map((column, i) => {
    const button = column.title && html("button", { click: () => sort(column, headers[i]) }, column.title);
    return html("th", { class: column.style ?? "" }, button);
  });
  const light = () =>
    rows.forEach((row, i) => {
      row.classList.toggle("lit", isLit(records[i].sources ?? []));
      row.classList.toggle("found", records[i] === target.kernel);
    });
  watchers.push(light);
  light();
  return html("table", attributes, html("thead", {}, html("tr", {}, headers)), body);
}

const numbers = (title, by, format) => ({ title, by, show: (record) => format(by(record)), style: "number" });
const sourcesColumn = { title: "Source nodes", by: (record) => names(record.sources), style: "wide" };

function timeColumns(records) {
  const most = greatest(records.map((record) => record.share)) || 1;
  const meter = ({ share, kind }) =>
    html("div", { class: "meter" }, html("div", { style: `width: ${percent(share / most)}; background: ${colours.get(kind)}` }));
  return [
    numbers("Time", (record) => record.seconds, duration),
    numbers("Share", (record) => record.share, percent),
    { show: meter },
    numbers("GFLOP/s", (record) => record.gflops, (rate) => rate.toFixed(1)),
  ];
}

function showProfile(section) {
  const { kinds } = data.profile;
  const blocks = kernels.map((kernel) =>
    html("div", {
      style: `flex: ${1000 * kernel.share} 0 0; background: ${colours.get(kernel.kind)}`,
      title: `${kernel.kernel}, ${duration(kernel.seconds)}\n${names(kernel.sources)}`,
      click: (event) => selectKernel(kernel, event.currentTarget),
    }),
  );
  const kindColumn = { title: "Kind", by: ({ kind }) => kind, show: ({ kind }) => [swatch(kind), kind] };
  const kernelColumns = [
    numbers("Step", ({ step }) => step, String),
    { title: "Kernel", by: ({ kernel }) => kernel, show: ({ kind, kernel }) => [swatch(kind), kernel] },
    ...timeColumns(kernels),
    numbers("GB/s", ({ gbytes }) => gbytes, (rate) => rate.toFixed(1)),
    sourcesColumn,
  ];
  section.append(
    html("h2", {}, "One call ", html("span", { class: "faint" }, "from left to right, each kernel at its median time")),
    html("div", { class: "timeline" }, blocks),
    html("h2", {}, "By kind"),
    table([kindColumn, numbers("Calls", ({ calls }) => calls, String), ...timeColumns(kinds)], kinds, { class: "narrow" }),
    html("h2", {}, "By kernel"),
    table(kernelColumns, [...kernels].sort((a, b) => b.seconds - a.seconds), { id: "kernels" }),
  );
  finders.push((holds) =>
    kernels
      .filter(({ kernel }) => holds(kernel))
      .map((kernel) => ({ kind: "Kernel", text: kernel.kernel, sources: kernel.sources, tab: "profile", target: { kernel } })),
  );
  const light = () => blocks.forEach((block, i) => block.classList.toggle("lit", isLit(kernels[i].sources)));
  const row = () => section.querySelector("tr.found") ?? section.querySelector("tr.lit");
  follow(section, light, () => row()?.scrollIntoView({ block: "center" }));
}

/** The element of each rule, by its pass and its name. */
const ruleEntries = new Map();

function revealRule({ pass_name: pass, rule }) {
  const entry = ruleEntries.get(`${pass} ${rule}`);
  entry.open = true;
  entry.scrollIntoView({ block: "start" });
}

function goToRule(step) {
  openTab("rules");
  revealRule(step);
}

const removedBy = (step) => step.sources.filter((source) => fates.get(source)?.isRemoved && fates.get(source).step === step);

function ruleEntry({ name, label = "", statement = "", example }, steps) {
  const columns = [
    numbers("Patch", (step) => step.number, String),
    numbers("Round", (step) => step.round, String),
    { ...sourcesColumn, style: "wide half" },
    { title: "Nodes removed", by: (step) => names(removedBy(step)), style: "wide half" },
  ];
  const mark = html("span", { class: "badge", hidden: "" }, "removed it");
  const summary = html(
    "summary",
    {},
    html("span", { class: "number" }, `${steps.length} ×`),
    html("span", {}, html("b", { class: "mono" }, name), mark),
    html("span", { class: "faint" }, label),
    html("span", { class: "mono" }, statement),
    html("span", { class: "mono faint example" }, `As in ${example}`),
  );
  const entry = html("details", { toggle: () => entry.children.length > 1 || entry.append(table(columns, steps)) }, summary);
  const removed = steps.flatMap(removedBy);
  watchers.push(() => {
    entry.classList.toggle("lit", steps.some((step) => isLit(step.sources)));
    entry.classList.toggle("found", target.rule === steps[0]);
    mark.hidden = !isLit(removed);
  });
  const sources = steps.flatMap((step) => step.sources);
  finders.push((holds) => (holds(name) ? [{ kind: "Rule", text: name, sources, tab: "rules", target: { rule: steps[0] } }] : []));
  return entry;
}

function showRules(section) {
  if (!data.steps.length) return section.append(html("p", { class: "notice" }, "No rule fired."));
  const rules = new Map(data.rules.map((rule) => [rule.name, rule]));
  for (const [pass, ofPass] of groupBy(data.steps, (step) => step.pass_name)) {
    section.append(html("h2", {}, `${pass} `, html("span", { class: "faint" }, count(ofPass.length, "rewrite"))));
    for (const [name, steps] of [...groupBy(ofPass, (step) => step.rule)].sort((a, b) => b[1].length - a[1].length)) {
      ruleEntries.set(`${pass} ${name}`, section.appendChild(ruleEntry(rules.get(name), steps)));
    }
  }
  const firstLit = () => section.querySelector(".badge:not([hidden])") ?? section.querySelector("details.lit");
  follow(section, () => {}, () => (target.rule ? revealRule(target.rule) : firstLit()?.scrollIntoView({ block: "center" })));
}

const MOST_LISTED = 12;

function listed(title, items, show) {
  const more = items.length - MOST_LISTED;
  const heading = html("h2", {}, `${title} `, html("span", { class: "faint" }, String(items.length)));
  const showRest = () => rest.replaceWith(...items.slice(MOST_LISTED).map(show));
  const rest = more > 0 && html("button", { class: "item faint", click: showRest }, `and ${more} more`);
  return items.length ? [heading, ...items.slice(0, MOST_LISTED).map(show), rest] : [];
}

function kernelItem(kernel) {
  const about = `${percent(kernel.share)}, ${kernel.gflops.toFixed(1)} GFLOP/s`;
  return html(
    "button",
    { class: "item", click: () => selectKernel(kernel) },
    html("b", {}, duration(kernel.seconds)),
    swatch(kernel.kind),
    kernel.kernel,
    html("span", { class: "mono faint" }, selection.size ? about : names(kernel.sources.slice(0, 1))),
  );
}

/** The one total of the selected nodes, with what it is the total of. */
function totalItem(calls) {
  const shared = areShared(calls, selection) ? ", shared with other nodes" : "";
  return html("p", { class: "item total" }, html("b", {}, duration(totalTime(calls))), `Total of ${count(calls.length, "kernel call")}${shared}`);
}

function fateItem([verb, step]) {
  return html("button", { class: "item fate", title: "Show its equation", click: () => goToRule(step) }, `${verb} by ${step.rule}`);
}

/** What the rules did to the selected nodes, with each rule once. */
function fateItems() {
  const known = [...selection].filter((source) => fates.has(source)).map((source) => fates.get(source));
  const verbs = known.map(({ step, isRemoved }) => [isRemoved ? "Removed" : "Merged with other nodes", step]);
  return [...groupBy(verbs, ([verb, step]) => `${verb} ${step.rule}`).values()].map(([first]) => fateItem(first));
}

function describeSelection(panel) {
  const slowestFirst = (some) => [...some].sort((a, b) => b.seconds - a.seconds);
  panel.replaceChildren();
  if (!selection.size) {
    const hint = "Click a node, a kernel, a rewrite or a line of IR. All that came from the same source nodes lights up, in every view.";
    const slowest = slowestFirst(kernels).slice(0, MOST_LISTED).map(kernelItem);
    return fill(panel, {}, [html("h2", {}, "Follow a node"), html("p", {}, hint), html("h2", {}, "Slowest kernels"), slowest]);
  }
  const breakable = (name) => name.split(/(?<=[/.])/).flatMap((part) => [part, html("wbr")]);
  const sourceItem = (source) =>
    html("button", { class: "item mono", click: () => select(withInner(source)) }, breakable(data.sources[source]));
  const ruleItem = ([rule, steps]) =>
    html("button", { class: "item", title: "Show its equation", click: () => goToRule(steps[0]) }, html("b", {}, `${steps.length} ×`), rule);
  const own = slowestFirst(kernelsOf([...selection]));
  const idle = "No kernel ran for this: it is a constant or a view, it was optimized away, or its branch was not taken.";
  fill(panel, {}, [
    key("Clear", "Clear the selection (Esc)", () => select([])),
    listed("Source nodes", [...selection], sourceItem),
    fateItems(),
    own.length ? [totalItem(own), ...listed("Kernels", own, kernelItem)] : html("p", {}, idle),
    listed("Rules", [...groupBy(data.steps.filter((step) => isLit(step.sources)), (step) => step.rule)], ruleItem),
  ]);
}
