// The IR, a column for each stage. Only the lines in sight exist as elements, so length costs nothing.

const LINE_HEIGHT = 18;
const SHOWN_AT_FIRST = ["source", "kernels", "affine"];
const TOKEN = /("(?:[^"\\]|\\.)*")|\b((?:tensor|memref|vector)<[^<>]*(?:<[^<>]*>)?>)|(?<![%#@\w.])([a-z]+\.[a-z_0-9.]+)/g;

function coloured(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const style = match[1] ? "faint" : match[2] ? "type" : "op";
    parts.push(line.slice(end, match.index), html("span", { class: style }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, line.slice(end)];
}

/** The line that the search has found, with the first place where it holds the words marked. */
function marked(line, words) {
  const start = line.toLowerCase().indexOf(words);
  const end = start + words.length;
  return [...coloured(line.slice(0, start)), html("mark", {}, line.slice(start, end)), ...coloured(line.slice(end))];
}

/** Selects a span's source nodes. A function may serve many layers; if some of them are lit already, only those stay lit. */
function selectSpan([start, end, sources], origin) {
  select(end - start > 1 && isLit(sources) ? sources.filter((source) => selection.has(source)) : sources, origin);
}

function listingColumn({ stage, lines, spans }, showStage) {
  // Spans come innermost first, and a line belongs to the innermost one around it.
  const owners = new Array(lines.length);
  for (const span of spans.toReversed()) owners.fill(span, span[0], span[1]);
  const longest = greatest(lines.map((line) => line.length));
  const sheet = html("div", { style: `height: ${lines.length * LINE_HEIGHT}px; min-width: ${longest + 10}ch` });
  const code = html("div", { class: "code", tabindex: 0 }, sheet);
  const note = html("span", { class: "faint" }, count(lines.length, "line"));
  let lit = new Set();
  let places = [];
  let current = 0;
  let found = -1;

  const draw = () => {
    const first = Math.max(Math.floor(code.scrollTop / LINE_HEIGHT) - 20, 0);
    const visible = lines.slice(first, first + Math.ceil(code.clientHeight / LINE_HEIGHT) + 40);
    const elements = visible.map((line, i) => {
      const span = owners[first + i];
      const attributes = {
        class: `line${span ? " known" : ""}${lit.has(span) ? " lit" : ""}${first + i === found ? " found" : ""}`,
        style: `top: ${(first + i) * LINE_HEIGHT}px`,
        "data-number": first + i + 1,
        click: () => span && getSelection().isCollapsed && selectSpan(span, code),
      };
      return html("div", attributes, first + i === found ? marked(line, target.line.words) : coloured(line));
    });
    sheet.replaceChildren(...elements);
  };
  const goTo = (index) => {
    current = (index + places.length) % places.length || 0;
    if (places.length) code.scrollTo(0, (places[current] - 3) * LINE_HEIGHT);
    draw();
  };
  const light = () => {
    found = target.line?.stage === stage ? target.line.number : -1;
    if (found >= 0 && !document.getElementById("listings").hidden) showStage();
    lit = new Set(spans.filter((span) => isLit(span[2])));
    places = [...lines.keys()].filter((i) => lit.has(owners[i]) && !lit.has(owners[i - 1]));
    note.textContent = selection.size ? `lit in ${count(places.length, "place")}` : count(lines.length, "line");
    draw();
  };
  code.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(code);
  const showFound = () => {
    code.scrollTo(0, (found - 3) * LINE_HEIGHT);
    draw();
    const mark = sheet.querySelector("mark");
    const room = Math.max(code.clientWidth - mark.offsetWidth, 0);
    if (mark.offsetLeft > room) code.scrollLeft = mark.offsetLeft - room / 2;
  };
  follow(code, light, () => (found < 0 ? goTo(0) : showFound()));
  const match = (number, words) => ({
    kind: `IR at ${stage}`,
    text: lines[number],
    sources: owners[number]?.[2] ?? [],
    tab: "listings",
    target: { line: { stage, number, words } },
  });
  finders.push((holds, words) => [...lines.keys()].filter((i) => holds(lines[i])).map((i) => match(i, words)));

  const keys = [key("↑", "Previous lit place", () => goTo(current - 1)), key("↓", "Next lit place", () => goTo(current + 1))];
  return html("div", { class: "column", "data-stage": stage }, html("div", { class: "bar" }, html("h2", {}, stage), note, keys), code);
}

function showListings(section) {
  const columns = data.listings.map((listing, i) => listingColumn(listing, () => columns[i].hidden && toggles[i].click()));
  const toggles = data.listings.map(({ stage }, i) => {
    const show = (isShown) => {
      columns[i].hidden = !isShown;
      toggle.setAttribute("aria-pressed", isShown);
    };
    const toggle = key(stage, "Show or hide this stage", () => show(columns[i].hidden));
    show(SHOWN_AT_FIRST.includes(stage));
    return toggle;
  });
  section.append(html("div", { class: "bar" }, html("h2", {}, "Stages"), toggles), html("div", { class: "row" }, columns));
}
