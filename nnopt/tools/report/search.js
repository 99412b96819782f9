// The search. Each view offers its own matches; typing lights them all, and Enter goes from one to the next.

function setUpSearch() {
  const search = document.getElementById("search");
  const status = document.getElementById("matches");
  const steppers = [key("↑", "Previous match (Shift+Enter)", () => step(-1)), key("↓", "Next match (Enter)", () => step(1))];
  let matches = [];
  let current = -1;

  function describe() {
    const total = `${matches.length.toLocaleString("en")} ${matches.length === 1 ? "match" : "matches"}`;
    const found = current < 0 ? total : `${matches[current].kind}, ${current + 1} of ${total}`;
    status.textContent = !search.value.trim() ? "" : matches.length ? found : "Nothing matches";
    for (const stepper of steppers) stepper.hidden = !matches.length;
  }

  function step(by) {
    if (!matches.length) return;
    current = (Math.max(current, by < 0 ? 0 : -1) + by + matches.length) % matches.length;
    const { sources, tab, target: chosen } = matches[current];
    if (tab) openTab(tab);
    select(sources, search, chosen);
    describe();
  }

  function find() {
    const words = search.value.trim().toLowerCase();
    const holds = (text) => text.toLowerCase().includes(words);
    const nodes = data.sources.flatMap((text, i) => (holds(text) ? [{ kind: "Node", text, sources: withInner(i) }] : []));
    const all = words ? [...nodes, ...finders.flatMap((finder) => finder(holds, words))] : [];
    // A whole name comes first, so that matmul_1 is found before matmul_10.
    const isExact = ({ text }) => text.toLowerCase() === words;
    const exact = all.filter(isExact);
    matches = [...exact, ...all.filter((match) => !isExact(match))];
    current = -1;
    const named = (exact.length ? exact : all).filter(({ tab }) => tab !== "listings" && tab !== "rules");
    if (matches.length && !named.length) return step(1);
    // Each view goes to its first match, unless a source node fits better.
    const firsts = named[0]?.target ? [...groupBy(matches, ({ tab }) => tab).values()].map(([first]) => first) : [];
    select(named.flatMap((match) => match.sources), search, Object.assign({}, ...firsts.map((match) => match.target)));
    describe();
  }

  search.addEventListener("input", find);
  search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
  watchers.push((origin) => {
    if (origin === search) return;
    search.value = "";
    matches = [];
    current = -1;
    describe();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") select([]);
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
  search.after(...steppers);
  describe();
}
