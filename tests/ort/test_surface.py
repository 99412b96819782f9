"""`nnopt.ort` has every public name of the real package, but for the features that its manual says are absent."""

import inspect
import re

import onnxruntime
import pytest

import nnopt.ort

ABSENT = {
    "plugins for other providers": r"""OrtEp.* OrtHardwareDevice.* OrtExecutionProviderDevicePolicy OrtSyncStream
        (un)?register_execution_provider_library get_ep_devices get_input_epdevices set_ep_dynamic_options
        get_provider_graph_assignment_info add_provider.* set_provider_selection_policy.* [gs]et_tuning_results
        release_captured_graph copy_tensors""",
    "context models": r"ModelCompiler ModelPackage.* OrtCompileApiFlags OrtExternalInitializerInfo .*_ep_context_.*",
    "adapters": "AdapterFormat LoraAdapter",
    "sparse tensors": "SparseTensor OrtSparseFormat as_sparse_tensor ort_value_from_sparse_tensor",
    "hooks into the engine": "set_default_logger_callback set_load_cancellation_flag run_with_ortvaluevector",
    "the real build": "print_debug_info package_name version cuda_version import_capi_exception",
}
EXCUSED = re.compile("|".join(" ".join(ABSENT.values()).split()))


def public(thing):
    names = (name for name in dir(thing) if not name.startswith("_") and not EXCUSED.fullmatch(name))
    return {name for name in names if not inspect.ismodule(getattr(thing, name))}


CLASSES = sorted(name for name in public(onnxruntime) if inspect.isclass(getattr(onnxruntime, name)))
OF_INSTANCES = {
    "ModelMetadata": set(nnopt.ort.ModelMetadata.__annotations__),
    "NodeArg": {"name", "type"},
    "OrtMemoryInfo": {"allocator_type", "mem_type", "name"},
}
"""The attributes that nnopt's classes have only once they are made. The tests on both engines read them."""


def test_the_package_has_the_same_names():
    assert public(onnxruntime) - set(nnopt.ort.__all__) == set()


def test_the_exceptions_are_the_same():
    theirs, ours = (package.capi.onnxruntime_pybind11_state for package in (onnxruntime, nnopt.ort))
    errors = {name for name, thing in vars(theirs).items() if inspect.isclass(thing) and issubclass(thing, Exception)}
    assert "Fail" in errors and errors - set(vars(ours)) == set()


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_the_same_members(name):
    theirs, ours = getattr(onnxruntime, name), getattr(nnopt.ort, name)
    if hasattr(theirs, "__members__"):
        assert {key: int(value) for key, value in theirs.__members__.items()} == dict(ours.__members__)
        return
    assert public(theirs) - public(ours) - OF_INSTANCES.get(name, set()) == set()
    for member in public(theirs):
        if inspect.isfunction(method := getattr(theirs, member)) or inspect.ismethod(method):
            assert list(inspect.signature(getattr(ours, member)).parameters) == list(
                inspect.signature(method).parameters
            )
