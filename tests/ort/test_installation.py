"""What is nnopt's own: taking the other package's place, and the options that it honours or refuses."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from ort.test_both_engines import PICKS, X, model

import nnopt
from nnopt import ort

HIDE_THE_REAL_ONE = """
import importlib.machinery as m
find = m.FileFinder.find_spec
m.FileFinder.find_spec = lambda self, name, *rest: (
    None if name == "onnxruntime" and "site-packages" in self.path else find(self, name, *rest))
"""


def run(tmp_path, script, prologue=""):
    (tmp_path / "script.py").write_text(prologue + textwrap.dedent(script))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("prologue", ["", HIDE_THE_REAL_ONE], ids=["beside the real one", "alone"])
def test_it_takes_the_place_here_and_in_workers(tmp_path, prologue):
    script = """
        import importlib.metadata, importlib.util, multiprocessing, subprocess, sys

        def engine():
            assert importlib.util.find_spec("onnxruntime")
            version = importlib.metadata.version("onnxruntime")
            from onnxruntime.capi.onnxruntime_pybind11_state import Fail, NoSuchFile
            import onnxruntime
            assert version == onnxruntime.__version__
            return onnxruntime.__name__, Fail.__module__.split(".")[0]

        if __name__ == "__main__":
            import nnopt.ort
            assert "onnxruntime" not in sys.modules
            nnopt.ort.install()
            nnopt.ort.install()
            assert engine() == ("nnopt.ort", "nnopt")
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply(engine) == engine()
            subprocess.run([sys.executable, "-c", "import script; assert script.engine()[1] == 'nnopt'"], check=True)
    """
    run(tmp_path, script, prologue)


def test_its_settings_reach_the_sessions_here_and_in_workers(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    script = """
        import subprocess, sys
        import nnopt, nnopt.api, nnopt.ort

        def settings():
            import onnxruntime
            nnopt.api.compile = lambda *_, settings, **__: settings
            return onnxruntime.InferenceSession("model.onnx")._compiled

        WANTED = nnopt.Settings(skip_padding=True, precision="int8", disabled_rules=["use_relu"])
        if __name__ == "__main__":
            nnopt.ort.install()
            assert settings() == nnopt.Settings()
            nnopt.ort.install(settings=WANTED)
            nnopt.ort.install()
            assert settings() == WANTED
            subprocess.run([sys.executable, "-c", "from script import *; assert settings() == WANTED"], check=True)
    """
    run(tmp_path, script)
    with pytest.raises(nnopt.Error, match=r"must be an nnopt\.Settings"):
        ort.install(settings={"skip_padding": True})


@pytest.mark.parametrize("prologue", ["", "import onnxruntime\n"], ids=["first", "after the real one"])
def test_the_real_tools_stay_importable(tmp_path, prologue):
    script = """
        import nnopt.ort
        nnopt.ort.install()
        import onnxruntime.quantization, onnxruntime.transformers.float16
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.quantization.calibrate import onnxruntime as engine
        assert engine is nnopt.ort and callable(quantize_matmul_4bits)
    """
    run(tmp_path, script, prologue)


TOOLS = """
import pathlib, sys
import numpy as np, onnx, onnx.parser
if sys.argv[1] == "after":
    import onnxruntime
if sys.argv[1] != "alone":
    import nnopt.ort
    nnopt.ort.install()
import onnxruntime
from onnxruntime import quantization
from onnxruntime.tools import onnx_model_utils
from onnxruntime.transformers import optimizer

(out := pathlib.Path(sys.argv[1])).mkdir()
proto = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 17]> g (float[2, 3, 32] x) => (float[2, 3, 32] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    m = MatMul(x, w)  a = Add(m, b)  i = Identity(a)
    d = Div(i, root)  e = Erf(d)  p = Add(e, one)  t = Mul(i, p)  y = Mul(t, half) }''')
for name, shape in ("w", (32, 32)), ("b", 32):
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.random.default_rng(0).random(shape, "f"), name))
onnx.save(proto, "m.onnx")
optimizer.optimize_model("m.onnx", opt_level=1).save_model_to_file(str(out / "fused.onnx"))
level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
onnx_model_utils.optimize_model(pathlib.Path("m.onnx"), out / "extended.onnx", level)
quantization.quant_pre_process(proto, out / "prepared.onnx", skip_symbolic_shape=True)
quantization.quantize_dynamic(out / "prepared.onnx", out / "quantized.onnx")
assert (sys.modules["onnxruntime"].__name__ == "nnopt.ort") == (sys.argv[1] != "alone")
"""


def test_the_real_tools_write_what_they_wrote_before(tmp_path):
    def written(order):
        run(tmp_path, TOOLS, f"import sys; sys.argv.append({order!r})")
        graphs = {file.stem: onnx.load(file).graph for file in (tmp_path / order).iterdir()}
        return {name: [node.op_type for node in graph.node] for name, graph in graphs.items()}

    before = written("alone")
    assert len(before) == 4 and "Gelu" in before["fused"] and "Identity" not in before["prepared"]
    assert written("first") == written("after") == before


def test_a_package_that_links_with_the_real_library_finds_it(tmp_path, monkeypatch):
    """The stand-in looks for it where onnxruntime_genai does."""
    (package := tmp_path / "site/onnxruntime_genai").mkdir(parents=True)
    (package / "__init__.py").write_text("from onnxruntime_genai.search import found")
    (package / "search.py").write_text(
        "import glob, importlib.util\n"
        "folder = importlib.util.find_spec('onnxruntime').submodule_search_locations[0]\n"
        "found = glob.glob(folder + '/capi/*onnxruntime.*')"
    )
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    script = """
        import subprocess, sys, nnopt.ort
        nnopt.ort.install()
        exec(check := "import onnxruntime_genai; assert onnxruntime_genai.found")
        subprocess.run([sys.executable, "-c", check], check=True)
    """
    run(tmp_path, script)


def test_a_library_that_came_first_is_named(tmp_path):
    (tmp_path / "early.py").write_text("from onnxruntime import InferenceSession")
    assert "early imported ONNX Runtime before" in run(tmp_path, "import early, nnopt.ort; nnopt.ort.install()").stderr


def test_a_warm_session_needs_no_compiler(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model())
    script = "import sys, nnopt.ort; nnopt.ort.InferenceSession('m.onnx'); print({'onnx', 'xdsl'} & set(sys.modules))"
    assert [run(tmp_path, script).stdout for _ in range(2)][1] == "set()\n"


def test_the_shadow_has_the_same_version():
    (file,) = Path(ort.__file__).parent.glob(f"shadow/onnxruntime-{ort.__version__}.dist-info/METADATA")
    assert f"Version: {ort.__version__}\n" in file.read_text()


def test_threads_and_the_optimization_level_are_honoured():
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 3, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    compiled = ort.InferenceSession(model(), options)._compiled
    assert compiled.threads == 3 and not compiled._compiler.settings.optimize


def test_what_cannot_be_honoured_is_an_error():
    for cause, ask in {
        "a library of custom ops": lambda options: options.register_custom_ops_library("ops.so"),
        "an initializer": lambda options: options.add_initializer("w", None),
        "the entry ep.context_enable": lambda options: options.add_session_config_entry("ep.context_enable", "1"),
    }.items():
        ask(options := ort.SessionOptions())
        with pytest.raises(nnopt.Error, match=f"cannot honour {cause}"):
            ort.InferenceSession(model(), options)


def test_a_buffer_that_numpy_would_misread_is_refused():
    with pytest.raises(RuntimeError, match=r"a buffer of tensor\(uint4\)"):
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([0x21, 0]), 21)
    with pytest.raises(RuntimeError, match="only the CPU"):
        ort.SessionIOBinding(ort.InferenceSession(model())).bind_output("y", ort.OrtDevice.make("cuda", 0))


def test_the_optimized_model_never_replaces_its_source(tmp_path):
    (file := tmp_path / "m.onnx").write_bytes(model())
    (options := ort.SessionOptions()).optimized_model_filepath = str(file)
    with pytest.raises(nnopt.Error):
        ort.InferenceSession(file, options)
    assert file.read_bytes() == model()


def test_each_session_writes_a_profile_of_its_own(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    files = [ort.InferenceSession(model(), options).end_profiling() for _ in range(3)]
    assert len(set(files)) == len(list(tmp_path.iterdir())) == 3


def test_a_session_pickles():
    again = pickle.loads(pickle.dumps(ort.InferenceSession(model())))
    assert again.run(["y"], {"x": X, "i": PICKS})[0].tolist() == X[PICKS].tolist()


def test_a_seed_repeats_the_noise(monkeypatch):
    monkeypatch.setattr("nnopt.core.dice._seeds", [])

    def draws():
        ort.set_seed(5)
        session = ort.InferenceSession(model("(float[3,2] x) => (float[3,2] y) { y = RandomNormalLike(x) }"))
        return np.array([session.run(None, {"x": X}) for _ in range(2)])

    assert (first := draws()).tolist() == draws().tolist() and (first[0] != first[1]).all()


@pytest.mark.download
@pytest.mark.parametrize("library", ["magika", "silero", "fastembed"])
def test_a_library_gives_the_same_results_after_the_one_line(library, tmp_path):
    script = Path(__file__).parent.parent.parent / "benchmarks" / "libraries.py"
    done = subprocess.run([sys.executable, script, tmp_path, library, "--rounds=0"], capture_output=True, text=True)
    assert done.returncode == 0 and "the results agree" in done.stdout, done.stdout + done.stderr
