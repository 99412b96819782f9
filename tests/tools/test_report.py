"""The report, in headless Chromium. Set CHROMIUM if the browser is not on the path as `chromium`."""

import os
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright
from tools.command_line import call, model_of, network, saved

from nnopt.inspection.flow import Flow, Vertex
from nnopt.inspection.profile import KernelTime
from nnopt.tools import opt, report

MARKUP = "</script><img src=x onerror=alert(1)><!-- ${x} $data &amp; \"' \\ 名前"
PATIENCE = 300_000


@pytest.fixture(scope="module")
def browser(tool):
    tool("dot")
    path = tool(os.environ.get("CHROMIUM", "chromium"))
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=PATIENCE)


@pytest.fixture
def show(browser):
    """Opens a report, and afterwards makes sure that it raised no error and asked for nothing."""
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 800}, offline=True), []
    page.set_default_timeout(PATIENCE)
    for event in "pageerror", "console", "dialog":
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))

    def show(path):
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert trouble == []


def report_of(model, *options):
    assert call("report", model, "-o", model.with_suffix(".html"), "--seconds", 0, *options).code == 0
    return model.with_suffix(".html")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    model = network()
    model.graph.node[1].name = MARKUP
    model.graph.output[0].name = model.graph.node[-1].output[0] = MARKUP
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
    return report_of(saved(model, tmp_path_factory.mktemp("report") / "<img src=x>.onnx"))


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def test_a_node_lights_up_in_every_view(show, small):
    page = show(small)
    before, after = page.locator("#graphs .column").all()
    before.locator(".node", has_text="make_d").click()
    expect(before.locator(".node.lit .title")).to_have_text("tanh")
    expect(after.locator(".node.lit .title")).to_have_text("einsum + add + tanh")
    expect(after.locator(".node.lit")).to_contain_text("f32[1×5]")  # noqa: RUF001
    open_tab(page, "Profile")
    expect(page.locator("#kernels tr.lit")).to_contain_text("make_c, make_d")
    open_tab(page, "IR")
    for stage in "nn", "linalg", "memref", "llvm":
        page.get_by_role("button", name=stage, exact=True).click()
    for stage, text in {"source": "nn.tanh", "nn": "nn.tanh", "kernels": "nn.tanh", "llvm": "define"}.items():
        expect(page.locator(f"[data-stage={stage}] .line.lit", has_text=text).first).to_be_in_viewport()
    for stage in "linalg", "memref", "affine":
        expect(page.locator(f"[data-stage={stage}] .line.lit").first).to_contain_text("func.func private")
    page.keyboard.press("Escape")
    expect(page.locator(".lit")).to_have_count(0)


def test_a_rewrite_says_where_it_fired(show, small):
    page = show(small)
    open_tab(page, "Rules")
    page.locator("summary", has_text="matmul(").click()
    page.locator("details[open] tr", has_text="make_e").click()
    expect(page.locator("aside")).to_contain_text("make_e")
    expect(page.locator("#graphs .node.lit .title").first).to_have_text("matmul")


def test_the_search_finds_every_kind_of_thing_and_steps_through_it(show, small):
    page = show(small)
    search, status = page.get_by_role("searchbox"), page.get_by_role("status")
    search.fill("no such thing")
    expect(status).to_have_text("Nothing matches")
    search.fill("input x")
    expect(page.locator(".node.port.lit")).to_have_count(2)
    search.fill("softmax")
    expect(page.locator("#graphs .node.lit .title").first).to_have_text("softmax")
    search.fill("matmul_1")
    search.press("Enter")
    expect(page.locator("#kernels tr.lit")).to_contain_text("matmul_1")
    search.fill("vector.fma")
    first = page.locator(".line.found").get_attribute("data-number")
    search.press("Enter")
    expect(status).to_contain_text("IR at affine, 2 of")
    expect(page.locator(".line.found")).to_be_in_viewport()
    expect(page.locator(".line.found")).not_to_have_attribute("data-number", first)
    search.press("Shift+Enter")
    expect(page.locator(".line.found")).to_have_attribute("data-number", first)


def test_a_rule_in_the_panel_leads_to_its_equation(show, small):
    page = show(small)
    page.get_by_role("searchbox").fill("make_e")
    page.locator("aside").get_by_title("Show its equation").first.click()
    expect(page.locator("details[open] summary")).to_contain_text("matmul(")
    expect(page.locator("details[open] summary")).to_be_in_viewport()


def test_a_shared_kernel_keeps_the_layer_and_no_line_is_cut(show, tmp_path):
    name = "x" * 500
    graph = f"g (float[2, 8] {name}) => (float[2, 8] c) {{ a = MatMul({name}, u) b = MatMul(a, v) c = MatMul(b, w) }}"
    page = show(report_of(saved(model_of(graph, u=(8, 8), v=(8, 8), w=(8, 8)), tmp_path / "m.onnx")))
    page.get_by_role("searchbox").fill("make_b")
    open_tab(page, "IR")
    page.locator("[data-stage=affine] .line.lit", has_text="func.func private").click(position={"x": 80, "y": 5})
    expect(page.locator("aside button.mono")).to_have_text(["make_b"])
    expect(page.locator("[data-stage=source]")).to_contain_text(f'"{name}"')


@pytest.mark.parametrize("between", ["Relu", "Transpose<perm = [0, 1, 3, 2]>"])
def test_each_kernel_lists_its_own_layer_alone(between, tmp_path):
    layers = " ".join(f"c{i} = Conv(x{i}, w{i}) t{i} = {between}(c{i}) x{i + 1} = Tanh(t{i})" for i in range(3))
    weights = {f"w{i}": (8, 8, 2, 2) for i in range(3)}
    model = model_of(f"g (float[1, 8, 9, 9] x0) => (float[1, 8, 6, 6] x3) {{ {layers} }}", **weights)
    kernels = call("profile", saved(model, tmp_path / "m.onnx"), "--seconds", 0, "--json").json["kernels"]
    layers = [[name for name in k["sources"] if "_c" in name] for k in kernels if k["kind"] == "conv"]
    assert layers == [["make_c0"], ["make_c1"], ["make_c2"]]
    assert sum("make_c0" in kernel["sources"] for kernel in kernels[2:]) == 0


def test_colour_follows_time(show, small):
    nodes = show(small).evaluate("data.graphs[1].nodes.map((node) => node.seconds)")
    page = show(small)
    assert sum(nodes) == pytest.approx(page.evaluate("data.profile.seconds"))
    fills = (
        page.locator("#graphs .column").last.locator(".node").evaluate_all("(all) => all.map((n) => n.style.cssText)")
    )
    assert "var(--hot) 100%" in fills[nodes.index(max(nodes))] and "var(--warm) 0%" in fills[0]


def test_names_stay_text(show, small):
    page = show(small)
    page.get_by_role("searchbox").fill("onerror")
    expect(page.locator("aside .item").first).to_have_text(MARKUP)
    expect(page.locator("h1")).to_have_text("<img src=x>.onnx")
    for tab in "Profile", "Rules", "IR":
        open_tab(page, tab)
    expect(page.locator("[data-stage=source]")).to_contain_text("</script><img src=x")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_without_graphviz_the_rest_is_there(show, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = call("report", saved(network(), tmp_path / "m.onnx"), "-o", tmp_path / "r.html", "--seconds", 0)
    assert result.code == 0 and "apt install graphviz" in result.out
    page = show(tmp_path / "r.html")
    expect(page.locator("#kernels")).to_contain_text("make_a")
    open_tab(page, "Graph")
    expect(page.locator("#graphs")).to_contain_text("apt install graphviz")


def test_lowered_text_has_a_profile_and_its_stages(show, tmp_path):
    call(saved(network(), tmp_path / "m.onnx"), "--emit=linalg", "-o", tmp_path / "m.mlir", main=opt.main)
    page = show(report_of(tmp_path / "m.mlir", "--trusted"))
    expect(page.locator("#kernels")).to_contain_text("matmul")
    assert page.evaluate("data.listings.map((each) => each.stage)") == ["source", "memref", "affine", "llvm"]


def test_a_model_of_1400_nodes_can_be_searched(show, tmp_path):
    layer = "a{0} = MatMul(x{0}, w)  b{0} = Mul(a{0}, mask)  c{0} = Tanh(b{0})  x{1} = Add(c{0}, x{0})"
    body = "\n".join(layer.format(i, i + 1) for i in range(350))
    model = model_of(f"g (float[2, 8] x0, float[2, 8] mask) => (float[2, 8] x350) {{ {body} }}", w=(8, 8))
    page = show(report_of(saved(model, tmp_path / "deep.onnx")))
    assert page.locator("#graphs .column").first.locator(".node:not(.port)").count() == 1400
    page.get_by_role("searchbox").fill("make_c333")
    for column in page.locator("#graphs .column").all():
        expect(column.locator(".node.lit")).to_be_in_viewport()
    open_tab(page, "IR")
    expect(page.locator("[data-stage=source] .line.lit")).to_be_in_viewport()
    assert page.locator(".line").count() < 400


def test_the_time_of_merged_products_is_not_given_to_their_slices():
    product = Vertex("op", "einsum", (), sources=("q", "k"))
    flow = Flow([product, replace(product, title="slice", is_view=True), replace(product, sources=("q", "y"))], [])
    assert report._own_times(flow, [KernelTime(0, "matmul_0", "matmul", 2.0, 1, 0, 0, ("k", "q"))]) == [2, 0, 0]
