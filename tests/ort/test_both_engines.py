"""Each test runs on ONNX Runtime and on nnopt, with one body."""

import json
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import nnopt.ort

X, PICKS = np.arange(6, dtype=np.float32).reshape(3, 2) - 2, np.int64([2, 0])
GATHER = "(float[batch,2] x, int64[?] i) => (float[?,2] y, float[batch,2] z) { y = Gather(x, i) z = Relu(x) }"


@pytest.fixture(params=[onnxruntime, nnopt.ort], ids=["onnxruntime", "nnopt"])
def ort(request):
    request.param.disable_telemetry_events()
    request.param.set_default_logger_severity(4)
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def model(text=GATHER, head="", opsets='"": 18'):
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}] {head}> g {text}").SerializeToString()


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def test_ports_are_as_the_file_declares_them(ort):
    session = ort.InferenceSession(model())
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["batch", 2]), ("i", "tensor(int64)", [None])]
    assert described(session.get_outputs()) == [("y", "tensor(float)", [None, 2]), ("z", "tensor(float)", ["batch", 2])]
    assert str(session.get_inputs()[1]) == "NodeArg(name='i', type='tensor(int64)', shape=[None])"


def test_sequences_optionals_and_defaults(ort):
    text = """(seq(double[n]) s, optional(float16[2]) o, bool b, double[1] w = {2})
        => (seq(double[n]) t, bool has, bool c) {
        t = SequenceInsert(s, w) has = OptionalHasElement(o) c = Not(b) }"""
    session = ort.InferenceSession(model(text))
    types = [each.type for each in session.get_inputs()]
    assert types == ["seq(tensor(double))", "optional(tensor(float16))", "tensor(bool)"]
    assert described(session.get_overridable_initializers()) == [("w", "tensor(double)", [1])]
    t, has, c = session.run(None, {"s": [np.ones(1)], "b": np.array(True), "w": np.full(1, 5.0)})
    assert ([each.tolist() for each in t], has, c) == ([[1], [5]], False, False)


def test_metadata_and_the_path(ort, tmp_path):
    head = ', producer_name: "é", model_version: 7, domain: "d", doc_string: "about", metadata_props: ["k": "a\nb"]'
    (file := tmp_path / "m.onnx").write_bytes(model(head=head))
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.version, meta.domain, meta.description) == ("é", 7, "d", "about")
    assert (meta.graph_name, meta.custom_metadata_map, session._model_path) == ("g", {"k": "a\nb"}, str(file))
    assert ort.InferenceSession(model())._model_path is None


def test_outputs_come_in_the_order_asked_for(ort):
    z, y = ort.InferenceSession(model()).run(["z", "y"], {"x": np.asfortranarray(X), "i": PICKS})
    assert (y.tolist(), z.tolist()) == (X[PICKS].tolist(), np.maximum(X, 0).tolist())


def test_lists_and_scalars(ort):
    y, _ = ort.InferenceSession(model()).run([], {"x": [[1, 2], [3, 4]], "i": [1]})
    assert (y.dtype, y.tolist()) == (np.float32, [[3, 4]])
    (y,) = ort.InferenceSession(model("(int64 x) => (int64 y) { y = Neg(x) }")).run(None, {"x": np.array(3)})
    assert (type(y), y.shape, y) == (np.ndarray, (), -3)


@pytest.mark.parametrize(
    ("names", "feeds", "error"),
    [
        (None, {"x": X}, ValueError),
        (None, {"x": X, "j": PICKS}, ValueError),
        (None, {"x": X, "i": PICKS, "j": PICKS}, "InvalidArgument"),
        (None, {"x": X.astype(np.float64), "i": PICKS}, "InvalidArgument"),
        (None, {"x": X, "i": PICKS.astype(np.int32)}, "InvalidArgument"),
        (None, {"x": X[0], "i": PICKS}, "InvalidArgument"),
        (None, {"x": X.T.copy(), "i": PICKS}, "InvalidArgument"),
        (None, {"x": X, "i": PICKS + 1}, "InvalidArgument"),
        (None, {"x": [[1, 2], [3]], "i": PICKS}, RuntimeError),
        (None, {"x": "text", "i": PICKS}, RuntimeError),
        (["w"], {"x": X, "i": PICKS}, "InvalidArgument"),
        ("y", {"x": X, "i": PICKS}, TypeError),
    ],
)
def test_a_wrong_call(ort, errors, names, feeds, error):
    with pytest.raises(getattr(errors, error) if isinstance(error, str) else error):
        ort.InferenceSession(model()).run(names, feeds)


@pytest.mark.parametrize("op", ["Reshape(x, s)", "Expand(x, s)"])
def test_a_failure_at_run_time(ort, errors, op):
    session = ort.InferenceSession(model(f"(float[n] x, int64[2] s) => (float[a,b] y) {{ y = {op} }}"))
    with pytest.raises((errors.Fail, errors.InvalidArgument) if "Expand" in op else errors.Fail):
        session.run(None, {"x": X[0], "s": np.int64([3, 3])})


def test_a_model_that_cannot_be_loaded(ort, errors, tmp_path):
    unknown = "(float[n] x) => (float[n] y) {{ y = {}(x) }}"
    for source, error in [
        (tmp_path / "absent.onnx", errors.NoSuchFile),
        (b"junk junk", errors.InvalidProtobuf),
        (model()[:-20], errors.InvalidProtobuf),
        (b"", errors.InvalidArgument),
        (3, TypeError),
        (model(unknown.format("Foo")), errors.InvalidGraph),
        (model(unknown.format("acme.Foo"), opsets='"": 18, "acme": 1'), errors.Fail),
    ]:
        with pytest.raises(error):
            ort.InferenceSession(source)


def test_options_read_back(ort):
    options, call = ort.SessionOptions(), ort.RunOptions()
    assert (options.intra_op_num_threads, options.enable_cpu_mem_arena, call.terminate) == (0, True, False)
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = np.int64(1), False
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    call.add_run_config_entry("memory.enable_memory_arena_shrinkage", "")
    session = ort.InferenceSession(model(), options)
    own = session.get_session_options()
    assert (own.intra_op_num_threads, own.enable_cpu_mem_arena, int(own.execution_mode)) == (1, False, 1)
    assert own.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert len(session.run(None, {"x": X, "i": PICKS}, call)) == 2


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda options: setattr(options, "intra_op_threads", 1), AttributeError),
        (lambda options: setattr(options, "intra_op_num_threads", "2"), TypeError),
        (lambda options: setattr(options, "graph_optimization_level", 1), TypeError),
        (lambda options: options.add_session_config_entry("key", 1), TypeError),
        (lambda options: options.get_session_config_entry("key"), RuntimeError),
    ],
)
def test_a_wrong_option(ort, mistake, error):
    with pytest.raises(error):
        mistake(ort.SessionOptions())


def test_a_terminated_call(ort, errors):
    (call := ort.RunOptions()).terminate = True
    with pytest.raises(errors.Fail):
        ort.InferenceSession(model()).run(None, {"x": X, "i": PICKS}, call)


def test_a_dimension_that_is_overridden(ort, errors):
    (options := ort.SessionOptions()).add_free_dimension_override_by_name("batch", 3)
    session = ort.InferenceSession(model(), options)
    assert session.get_inputs()[0].shape == [3, 2] and len(session.run(None, {"x": X, "i": PICKS})) == 2
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1], "i": PICKS[1:]})


def test_the_optimized_model_is_saved(ort, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "better.onnx")
    ort.InferenceSession(model("(float[n,2] x) => (float[n,2] y) { a = Identity(x) y = Relu(a) }"), options)
    assert [node.op_type for node in onnx.load(tmp_path / "better.onnx").graph.node] == ["Relu"]


def test_bytes_with_external_data(ort, tmp_path):
    proto = onnx.load_from_string(model("(float[n,2] x) => (float[n,2] y) { y = Add(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X[1], "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    assert session.run(None, {"x": X})[0].tolist() == (X + X[1]).tolist()


def test_profiling(ort, tmp_path):
    assert ort.InferenceSession(model()).end_profiling() == ""
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    (session := ort.InferenceSession(model(), options)).run(None, {"x": X, "i": PICKS})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 1


def test_providers(ort):
    assert ort.get_device() == "CPU" and "CPUExecutionProvider" in ort.get_available_providers()
    assert Version(ort.__version__) >= Version("1.20")
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(model(), providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"])
    session.disable_fallback()
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


class Reopens:
    def __init__(self, model_path):
        super().__init__(model_path)
        self.model_path = model_path

    def __getstate__(self):
        return self.model_path

    def __setstate__(self, model_path):
        self.__init__(model_path)


class Theirs(Reopens, onnxruntime.InferenceSession):
    pass


class Ours(Reopens, nnopt.ort.InferenceSession):
    pass


@pytest.mark.parametrize("kind", [Theirs, Ours])
def test_a_subclass_that_pickles(kind, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model())
    again = pickle.loads(pickle.dumps(kind(str(tmp_path / "m.onnx"))))
    assert again.run(["y"], {"x": X, "i": PICKS})[0].tolist() == X[PICKS].tolist()


def test_ort_values(ort):
    value = ort.OrtValue.ortvalue_from_numpy(own := X.copy())
    assert (value.shape(), value.data_type(), value.device_name(), value.element_type()) == (
        [3, 2],
        "tensor(float)",
        "cpu",
        1,
    )
    value.update_inplace(X + 1)
    assert value.data_ptr() == own.ctypes.data and own.tolist() == (X + 1).tolist()
    feeds = {"x": value, "i": ort.OrtValue.ortvalue_from_numpy(PICKS)}
    session = ort.InferenceSession(model())
    (y,) = session.run_with_ort_values(["y"], feeds)
    assert y.is_tensor() and y.numpy().tolist() == session.run(["y"], feeds)[0].tolist() == own[PICKS].tolist()


def test_io_binding(ort):
    session, x, z = ort.InferenceSession(model()), X.copy(), np.empty_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("i", PICKS)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert z.tolist() == np.maximum(x, 0).tolist() and binding.get_outputs()[0].data_ptr() == z.ctypes.data
        assert binding.copy_outputs_to_cpu()[1].tolist() == x[PICKS].tolist()
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_shape_and_type([5], np.float32))
    for mistake in lambda: session.run_with_iobinding(binding), lambda: binding.bind_cpu_input("q", x):
        with pytest.raises(RuntimeError):
            mistake()


def test_bound_outputs_before_a_run(ort):
    binding = ort.InferenceSession(model()).io_binding()
    assert binding.get_outputs() == []
    binding.bind_output("y")
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(X))
    y, z = binding.get_outputs()
    assert not y.has_value() and z.data_ptr() == X.ctypes.data and len(binding.get_outputs_as_ortvaluevector()) == 2
    with pytest.raises(ValueError, match="session"):
        ort.InferenceSession(model()).run_with_iobinding(binding)


def test_the_inner_binding(ort):
    session, z, cpu = ort.InferenceSession(model()), np.empty_like(X), ort.OrtDevice.make("cpu", 0)._get_c_device()
    inner = ort.capi.onnxruntime_pybind11_state.OrtDevice
    binding = ort.SessionIOBinding(session._sess)
    binding.bind_input("x", inner(inner.cpu(), inner.default_memory(), 0), np.float32, X.shape, X.ctypes.data)
    binding.bind_input("i", PICKS)
    binding.bind_output("y", cpu)
    binding.bind_output("z", cpu, np.float32, z.shape, z.ctypes.data)
    session._sess.run_with_iobinding(binding, None)
    assert (binding.get_outputs()[0].numpy().tolist(), z.tolist()) == (X[PICKS].tolist(), np.maximum(X, 0).tolist())


def test_devices_and_memory(ort):
    devices = [ort.OrtDevice.make(*arguments) for arguments in [("cpu", 0), ("cuda", 1), ("npu", 0, 7), ("cann", 2)]]
    described = [(each.device_type(), each.device_id(), each.device_vendor_id()) for each in devices]
    assert described == [(0, 0, 0), (1, 1, 4318), (3, 0, 7), (3, 2, 6629)]
    session = ort.InferenceSession(model())
    made = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    infos = [made, *session.get_input_memory_infos(), *session.get_output_memory_infos()]
    assert [(x.name, x.device_id, int(x.allocator_type), int(x.mem_type)) for x in infos] == [("Cpu", 0, 1, 0)] * 5
    value = session.create_ortvalue_from_shape_and_type([3, 2], np.float32, "cpu")
    value.update_inplace(X)
    assert value.numpy().tolist() == X.tolist()
    assert (ort.OrtArenaCfg(1, 0, 3, 4).max_dead_bytes_per_chunk, ort.OrtArenaCfg({"max_mem": 9}).max_mem) == (4, 9)


def test_none_stands_for_an_input_that_is_left_out(ort, errors):
    text = """(float[n,2] x, optional(float[2]) o, float[1] w = {2}) => (float[n,2] y, bool has) {
        y = Mul(x, w) has = OptionalHasElement(o) }"""
    session = ort.InferenceSession(model(text))
    y, has = session.run(None, {"x": X, "o": None, "w": None, "unknown": None})
    assert (y.tolist(), has) == ((X * 2).tolist(), False)
    with pytest.raises(errors.Fail):
        session.run(None, {"x": None})


@pytest.mark.parametrize("dtype", ["O", "S", "U"])
def test_strings_in_any_of_numpys_forms(ort, dtype):
    text = '(string[n] x) => (float[n, 2] y) { y = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"]>(x) }'
    session = ort.InferenceSession(model(text, opsets='"": 18, "ai.onnx.ml": 3'))
    (y,) = session.run(None, {"x": np.array(["blue", "other", "red"], dtype)})
    assert y.tolist() == [[0, 1], [0, 0], [1, 0]]


def test_the_types_of_values_that_are_not_tensors(ort):
    text = """(float[n,2] x) => (seq(int32[n]) s, seq(map(int64, float)) m) {
        s = SequenceEmpty<dtype = 6>() m = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(x) }"""
    session = ort.InferenceSession(model(text, opsets='"": 18, "ai.onnx.ml": 3'))
    m, s = session.run_with_ort_values(["m", "s"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (s.data_type(), s.element_type(), s.is_tensor_sequence()) == ("seq(tensor(int32))", 6, True)
    assert (m.data_type(), m.is_tensor_sequence()) == ("seq(map(int64,tensor(float)))", False)


def test_a_call_in_the_background(ort):
    (options := ort.SessionOptions()).intra_op_num_threads = 2
    session, done = ort.InferenceSession(model(), options), queue.Queue()
    feeds = {"x": X, "i": PICKS}
    session.run_async(["y"], feeds, lambda outputs, data, error: done.put((outputs[0].tolist(), data, error)), "mine")
    assert done.get(timeout=60) == (X[PICKS].tolist(), "mine", "")
