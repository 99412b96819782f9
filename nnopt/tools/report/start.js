// The page's frame: the heading and the tabs.

function showHeading() {
  const { seconds, flops, parameters, arena_bytes: arena, threads } = data.profile;
  const subtitle = [...data.inputs, `${data.cpu}, ${count(threads, "thread")}`, `nnopt ${data.version}`].join("  ·  ");
  document.title = `${data.title} · nnopt report`;
  fill(document.getElementById("title"), {}, [data.title]);
  fill(document.getElementById("subtitle"), { title: subtitle }, [subtitle]);
  const figures = [
    ["in kernels, per call", duration(seconds)],
    ["GFLOP/s", digits(seconds ? flops / seconds / 1e9 : 0)],
    data.ops.length ? ["ops to kernel calls", `${data.ops[0]} → ${kernels.length}`] : ["kernel calls", `${kernels.length}`],
    ["rewrites", data.steps.length.toLocaleString("en")],
    parameters !== null && ["parameters", scaled(parameters, 1000, ["", "k", "M", "G"])],
    ["arena", bytes(arena)],
  ];
  const items = figures.filter(Boolean).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  fill(document.getElementById("figures"), {}, items);
}

function setUpTabs() {
  for (const tab of tabs) tab.addEventListener("click", () => openTab(tab.getAttribute("aria-controls")));
  openTab(data.noGraphs ? "profile" : "graphs");
}

showHeading();
setUpTabs();
setUpSearch();
showGraphs(document.getElementById("graphs"));
showProfile(document.getElementById("profile"));
showRules(document.getElementById("rules"));
showListings(document.getElementById("listings"));
watchers.push(() => describeSelection(document.getElementById("details")));
describeSelection(document.getElementById("details"));
