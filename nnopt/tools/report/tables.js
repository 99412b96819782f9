// The profile, the rules, and the panel that describes the selection.

const PALETTE = ["#4c78d8", "#f28e3c", "#3aa88f", "#b06bd0", "#e0596b", "#d9b630", "#5bb8dc", "#9a7b62", "#8d97a8"];
const colours = new Map(data.profile.kinds.map(({ kind }, i) => [kind, PALETTE[Math.min(i, PALETTE.length - 1)]]));
const swatch = (kind) => html("span", { class: "swatch", style: `background: ${colours.get(kind)}` });

/** Each column has a title, what to sort by and what to show. A row with sources can be selected. */
function table(columns, records, attributes = {}) {
  const rows = records.map((record) => {
    const cells = columns.map(({ by, show = by, style = "" }) => html("td", { class: style }, show(record)));
    if (!record.sources) return html("tr", {}, cells);
    const click = (event) => select(record.sources, event.currentTarget);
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
  const light = () => rows.forEach((row, i) => row.classList.toggle("lit", isLit(records[i].sources ?? [])));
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
      click: (event) => select(kernel.sources, event.currentTarget),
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
    kernels.filter(({ kernel }) => holds(kernel)).map(({ sources }) => ({ kind: "Kernel", sources, tab: "profile" })),
  );
  const light = () => blocks.forEach((block, i) => block.classList.toggle("lit", isLit(kernels[i].sources)));
  follow(section, light, () => section.querySelector("tr.lit")?.scrollIntoView({ block: "center" }));
}

const ruleEntries = new Map();

function goToRule({ pass_name: pass, rule }) {
  const entry = ruleEntries.get(`${pass} ${rule}`);
  openTab("rules");
  entry.open = true;
  entry.scrollIntoView({ block: "start" });
}

function showRules(section) {
  if (!data.steps.length) return section.append(html("p", { class: "notice" }, "No rule fired."));
  const columns = [numbers("Patch", (s) => s.number, String), numbers("Round", (s) => s.round, String), sourcesColumn];
  for (const [pass, ofPass] of groupBy(data.steps, (step) => step.pass_name)) {
    section.append(html("h2", {}, `${pass} `, html("span", { class: "faint" }, count(ofPass.length, "rewrite"))));
    for (const [rule, steps] of [...groupBy(ofPass, (step) => step.rule)].sort((a, b) => b[1].length - a[1].length)) {
      const [label, equation] = Object.hasOwn(data.rules, rule) ? data.rules[rule] : ["", ""];
      const summary = html(
        "summary",
        {},
        html("span", { class: "number" }, `${steps.length} ×`),
        html("b", { class: "mono", style: "font-weight: 600" }, rule),
        html("span", { class: "faint" }, label),
        html("span", { class: "mono faint" }, equation),
      );
      const entry = html("details", { toggle: () => entry.children.length > 1 || entry.append(table(columns, steps)) }, summary);
      watchers.push(() => entry.classList.toggle("lit", steps.some((step) => isLit(step.sources))));
      ruleEntries.set(`${pass} ${rule}`, entry);
      section.append(entry);
    }
  }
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
    { class: "item", click: () => select(kernel.sources) },
    html("b", {}, duration(kernel.seconds)),
    swatch(kernel.kind),
    kernel.kernel,
    html("span", { class: "mono faint" }, selection.size ? about : names(kernel.sources.slice(0, 1))),
  );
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
    html("button", { class: "item mono", click: () => select([source]) }, breakable(data.sources[source]));
  const ruleItem = ([rule, steps]) =>
    html("button", { class: "item", title: "Show its equation", click: () => goToRule(steps[0]) }, html("b", {}, `${steps.length} ×`), rule);
  const own = slowestFirst(kernels.filter((kernel) => isLit(kernel.sources)));
  fill(panel, {}, [
    key("Clear", "Clear the selection (Esc)", () => select([])),
    listed("Source nodes", [...selection], sourceItem),
    own.length ? listed("Kernels", own, kernelItem) : html("p", {}, "No kernel of its own runs this: it is a constant or a view, or it was optimized away."),
    listed("Rules", [...groupBy(data.steps.filter((step) => isLit(step.sources)), (step) => step.rule)], ruleItem),
  ]);
}
