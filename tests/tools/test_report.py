"""The report, in headless Chromium. Set CHROMIUM if the browser is not on the path as `chromium`."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from tools.command_line import call, model_of, network, saved

from nnopt.tools import opt

MARKUP = "</script><img src=x onerror=alert(1)><!-- ${x} $data &amp; \"' \\ 名前"
PATIENCE = 6_000


@pytest.fixture(scope="module")
def browser(tool):
    tool("dot")
    path = tool(os.environ.get("CHROMIUM", "chromium"))
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=300_000)


@contextmanager
def watched_page(browser):
    """A page that must raise no error, log nothing and ask for nothing, up to the last frame that it draws."""
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 800}, offline=True), []
    page.set_default_timeout(30_000)
    for event in "pageerror", "console", "dialog", "crash":
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))
    # Some errors, such as that of a resize observer that never settles, reach only the window.
    page.add_init_script("addEventListener('error', (event) => console.error(event.message))")
    try:
        yield page
        settle(page)
    finally:
        page.close()
    assert not trouble, f"the page failed: {trouble}"


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


@pytest.fixture
def show(browser):
    """Opens a report. The test fails on any error of the page."""
    with watched_page(browser) as page:

        def show(path):
            page.goto(path.as_uri())
            return page

        yield show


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


def search_for(page, words, *keys):
    page.get_by_role("searchbox").fill(words)
    for key in keys:
        page.get_by_role("searchbox").press(key)


@pytest.mark.parametrize("fault", ["watchers.push(() => missing)", "watchers.push(async () => missing)"])
def test_an_error_of_the_page_fails_a_test(browser, small, fault):
    with pytest.raises(AssertionError, match="missing is not defined"), watched_page(browser) as page:
        page.goto(small.as_uri())
        page.evaluate(fault)
        page.keyboard.press("Escape")


@pytest.mark.parametrize("words", ["make_a", "tanh", "matmul_1", "group_kernels", "func.return"])
def test_a_click_after_a_search_shows_the_new_node(show, small, words):
    page = show(small)
    search_for(page, words, "Enter")
    open_tab(page, "Graph")
    page.locator(".node", has_text="make_e").first.click()
    expect(page.locator("aside button.mono")).to_have_text(["make_e"])
    expect(page.get_by_role("status")).to_be_empty()
    search_for(page, words, "Shift+Enter", "Escape")
    expect(page.locator(".lit, .found")).to_have_count(0)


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
    page.locator("summary", has_text="As in matmul(").click()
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


def test_colour_follows_time(show, small):
    page = show(small)
    slowest = max(page.evaluate("kernels"), key=lambda kernel: kernel["seconds"])
    nodes = page.locator("#graphs .column").last.locator(".node")
    assert "var(--hot) 100%" in nodes.filter(has_text=slowest["kernel"]).get_attribute("style")
    assert "var(--warm) 0%" in nodes.filter(has_text="input").get_attribute("style")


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


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """It is 30 thin layers of 48 nodes, with the embedding tied to the output layer."""

    def norm(x, y):
        return f"""{y}sq = Mul({x}, {x})  {y}mean = ReduceMean<axes = [-1]>({y}sq)  {y}sum = Add({y}mean, epsilon)
            {y}root = Sqrt({y}sum)  {y}unit = Div({x}, {y}root)  {y} = Mul({y}unit, gain)"""

    def heads(y):
        return f"{y}p# = MatMul(n#, w{y}#)  {y}r# = Reshape({y}p#, split)  {y}# = Transpose<perm = [1, 0, 2]>({y}r#)"

    def rotated(y):
        return f"""{y}a#, {y}b# = Split<axis = 2>({y}#)  {y}n# = Neg({y}b#)  {y}c# = Concat<axis = 2>({y}n#, {y}a#)
            {y}s# = Mul({y}c#, sin)  {y}o# = Mul({y}#, cos)  {y}t# = Add({y}s#, {y}o#)"""

    layer = f"""{norm("x#", "n#")} {heads("q")} {heads("k")} {heads("v")} {rotated("q")} {rotated("k")}
        keys# = Transpose<perm = [0, 2, 1]>(kt#)  scores# = MatMul(qt#, keys#)  masked# = Add(scores#, mask)
        p# = Softmax(masked#)  o# = MatMul(p#, v#)  t# = Transpose<perm = [1, 0, 2]>(o#)  j# = Reshape(t#, joined)
        out# = MatMul(j#, wo#)  r# = Add(x#, out#)  {norm("r#", "m#")}
        up# = MatMul(m#, wu#)  gate# = Sigmoid(up#)  g# = Mul(up#, gate#)  down# = MatMul(g#, wd#)
        same# = Mul(down#, one)  x@ = Add(r#, same#)"""
    layers = " ".join(layer.replace("#", str(i)).replace("@", str(i + 1)) for i in range(30))
    body = f"x0 = Gather(table, ids) {layers} turned = Transpose(table) head = MatMul(x30, turned)"
    weights = {f"w{kind}{i}": (8, 8) for kind in "qkvoud" for i in range(30)}
    weights |= {"table": (11, 8), "gain": (8,), "sin": (3, 4), "cos": (3, 4), "split": [3, 2, 4], "joined": [3, 8]}
    weights |= {"epsilon": np.float32(1e-5), "one": np.float32(1)}
    model = model_of(f"g (int64[3] ids, float[3, 3] mask) => (float[3, 11] head) {{ {body} }}", **weights)
    return report_of(saved(model, tmp_path_factory.mktemp("report") / "decoder.onnx"), "--threads", 1)


def test_a_deep_model_can_be_searched(show, decoder):
    page = show(decoder)
    search_for(page, "make_down27")
    for column in page.locator("#graphs .column").all():
        expect(column.locator(".node.lit")).to_be_in_viewport()
    open_tab(page, "IR")
    expect(page.locator("[data-stage=source] .line.lit")).to_be_in_viewport()
    assert page.locator(".line").count() < 400


def test_a_return_to_the_graph_lays_out_only_what_is_in_sight(show, decoder):
    page = show(decoder)
    assert page.evaluate("data.ops[0]") > 1400
    search_for(page, "make_down13")
    for _ in range(2):
        open_tab(page, "Profile")
        open_tab(page, "Graph")
        expect(page.locator(".node.lit").first).to_be_in_viewport()
        assert page.locator("#graphs *").count() < 1500
    canvas = page.locator(".canvas").first
    canvas.evaluate("(canvas) => canvas.scrollTo(0, canvas.scrollHeight)")
    expect(canvas.locator(".node.port", has_text="head")).to_be_attached()
    expect(canvas.locator(".node.lit")).to_have_count(0)


def test_a_search_for_a_kernel_goes_to_each_of_its_calls(show, decoder):
    page = show(decoder)
    kernels = page.evaluate("kernels")
    name = next(each["kernel"] for each in kernels if each["kind"] == "matmul" and each["step"] > 3)
    steps = [each["step"] for each in kernels if each["kernel"] == name]
    open_tab(page, "Profile")
    search_for(page, name)
    for step in steps[0], *steps[:3]:
        expect(page.locator("tr.found td").first).to_have_text(str(step))
        expect(page.locator("tr.found")).to_be_in_viewport()
        page.get_by_role("searchbox").press("Enter")


@pytest.mark.parametrize("words", ["nn.cost", "noinline nounwind", "iterator_types"])
def test_a_match_in_the_ir_comes_into_view(show, small, words):
    page = show(small)
    search_for(page, words.upper())
    for _ in range(4):
        expect(page.locator(".line.found mark")).to_have_text(words)
        expect(page.locator(".line.found mark")).to_be_in_viewport(ratio=0.99)
        page.get_by_role("searchbox").press("Shift+Enter")


OWN_RULE = """
from nnopt.dialects import nn
from nnopt.rewrite import rule, variables

x, _ = variables("x y")

@rule(nn.sin(x) * nn.cos(x))
def double_the_angle(x):
    return nn.sin(x * 2) * 0.5 if x.rank else None
"""


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "mine.py").write_text(OWN_RULE)
    body = """turned = Transpose(w) a = MatMul(x, turned) same = Mul(a, one) b = Tanh(same)
        c = Sin(b) d = Cos(b) y = Mul(c, d)"""
    model = model_of(f"g (float[2, 7] x) => (float[2, 5] y) {{ {body} }}", w=(5, 7), one=np.float32(1))
    return report_of(saved(model, folder / "m.onnx"), "--rules", folder / "mine.py")


def test_every_rule_is_found_by_name_and_has_an_example(show, rewritten):
    page = show(rewritten)
    for name in {step["rule"] for step in page.evaluate("data.steps")}:
        search_for(page, name)
        expect(page.locator("details.found[open] summary b")).to_have_text(name)
        expect(page.locator("details.found .example")).to_be_in_viewport()
        before, after = page.locator("details.found .example").inner_text().split(" -> ")
        assert before != "As in" and "..." not in after
    search_for(page, "double_the")
    expect(page.locator("details.found summary")).to_contain_text("sin(x) * cos(x) -> ...")
    expect(page.locator("details.found .example")).to_have_text(
        "As in sin(x1) * cos(x1) -> sin(x1 * 2) * 0.5; x1: f32[2, 5]"
    )


def test_the_rule_that_removed_a_node_is_marked(show, rewritten):
    page = show(rewritten)
    expect(page.locator(".node.removed")).to_contain_text(["make_turned", "make_same"])
    page.locator(".node", has_text="make_turned").click()
    expect(page.locator(".node.lit")).to_contain_text("removed by fold_constants")
    page.locator("aside").get_by_text("Removed by fold_constants").click()
    expect(page.locator("summary:has(.badge:visible) b")).to_have_text(["fold_constants"])
    expect(page.locator("details[open] tr.lit td").last).to_have_text("make_turned")
    search_for(page, "make_b")
    expect(page.locator("aside .fate")).to_have_text(["Merged with other nodes by group_kernels"])


def test_only_measured_times_are_shown_and_a_node_has_one_total(show, tmp_path):
    body = "y = NonMaxSuppression(boxes, scores, most)"
    graph = f"g (float[1, 30, 4] boxes, float[1, 2, 30] scores) => (int64[n, 3] y) {{ {body} }}"
    page = show(report_of(saved(model_of(graph, most=[5]), tmp_path / "m.onnx")))
    kernels, ops = page.evaluate("[kernels, data.graphs[1].nodes.filter((node) => node.role === 'op')]")
    assert sorted(each["step"] for op in ops for each in op["calls"]) == [each["step"] for each in kernels]
    for op in ops:
        assert op["seconds"] == pytest.approx(sum(each["seconds"] for each in op["calls"]))
        assert op["title"] != "reshape" or {each["kind"] for each in op["calls"]} <= {"copy"}
    assert "arg_sort" in {each["kind"] for op in ops if op["title"] == "scan" for each in op["calls"]}
    total = page.evaluate("duration(data.profile.seconds)")
    assert page.evaluate("data.graphs[0].nodes.flatMap((node) => node.label ?? [])") == [f"node {total}"]
    search_for(page, "make_y")
    expect(page.locator(".node .time", has_text="node")).to_be_in_viewport()
    expect(page.locator("aside .total")).to_have_text(f"{total}Total of {len(kernels)} kernel calls")


def test_the_time_of_merged_products_is_not_given_to_their_slices(show, decoder):
    page = show(decoder)
    search_for(page, "make_qp5")
    before, after = page.locator("#graphs .column").all()
    expect(after.locator(".node.lit", has_text="slice").locator(".time")).to_have_text(["", "", ""])
    expect(after.locator(".node.lit", has_text="einsum").locator(".time")).to_contain_text("s")
    expect(before.locator(".node.lit .time")).to_contain_text("shared")


def test_a_branch_has_the_total_of_the_nodes_inside_it(show, tmp_path):
    body = """y = If(flag) <then_branch = t () => (float[4, 5] b) { a = MatMul(x, w) b = Softmax(a) },
                            else_branch = e () => (float[4, 5] c) { c = Neg(x) }>"""
    model = model_of(f"g (float[4, 5] x, bool flag) => (float[4, 5] y) {{ {body} }}", w=(5, 5))
    np.savez(tmp_path / "inputs.npz", x=np.ones((4, 5), np.float32), flag=True)
    page = show(report_of(saved(model, tmp_path / "m.onnx"), "--inputs", tmp_path / "inputs.npz"))
    total = page.evaluate("duration(data.profile.seconds)")
    search_for(page, "make_y")
    expect(page.locator(".node.lit .time")).to_have_text([f"node {total}", f"total {total}"])
    expect(page.locator("aside .total")).to_have_text(f"{total}Total of 2 kernel calls")
