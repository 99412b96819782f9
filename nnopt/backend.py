"""The standard ONNX backend interface. The module itself is the backend, as ONNX's test runner expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

import nnopt
from nnopt.core.shapes.signature import NeedsExample

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _named(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    """Inputs come as a mapping, as a sequence in order, or as the one array."""
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise nnopt.Error(f"expected {len(names)} inputs, {list(names)}, but got {len(arrays)}")
    return dict(zip(names, arrays))


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, model: nnopt.Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, which can be taken by position or by name."""
        return self._outputs(*self.model.run(_named([port.name for port in self.model.inputs], inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            nnopt.load(model, shapes=kwargs.get("shapes"))
        except nnopt.Error as error:
            if not isinstance(error, NeedsExample):
                return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compile a model. Of `nnopt.compile`'s options it takes shapes, threads, settings, passes and cache.

        The cache is off by default, and any other option is ignored.
        """
        if not cls.supports_device(device):
            raise nnopt.Error(f"the device is {device!r}, but only CPU is supported")
        options = {name: kwargs[name] for name in ("shapes", "threads", "settings", "passes") if name in kwargs}
        return BackendRep(nnopt.compile(model, cache=kwargs.get("cache", False), **options))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node at `opset_version`, or else at the newest opset. It has no need of `outputs_info`."""
        feeds = {name: np.asarray(x) for name, x in _named([name for name in node.input if name], inputs).items()}
        infos = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], node.op_type, infos, [ValueInfoProto(name=name) for name in node.output if name]
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
