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
    const { sources, tab, show } = matches[current];
    if (tab) openTab(tab);
    select(sources, search);
    show?.();
    describe();
  }

  function find() {
    const words = search.value.trim().toLowerCase();
    const holds = (text) => text.toLowerCase().includes(words);
    const nodes = [...data.sources.keys()].filter((i) => holds(data.sources[i]));
    matches = words ? [...nodes.map((i) => ({ kind: "Node", sources: [i] })), ...finders.flatMap((finder) => finder(holds))] : [];
    current = -1;
    const named = matches.filter((match) => match.tab !== "listings");
    select(named.flatMap((match) => match.sources), search);
    if (!named.length) step(1);
    describe();
  }

  search.addEventListener("input", find);
  search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
  watchers.push((origin) => {
    if (origin === search) return;
    search.value = "";
    matches = [];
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
