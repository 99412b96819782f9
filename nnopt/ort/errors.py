"""ONNX Runtime's exceptions. Each is also an `nnopt.Error`."""

from nnopt.core.errors import Error


class Fail(Error):
    """A model cannot be compiled, or a call failed while it ran."""


class InvalidArgument(Error):
    """An input, an output or an option is wrong."""


class NoSuchFile(Error):
    """There is no model at the path."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class InvalidGraph(Error):
    """The model holds an op that its opset does not have."""


class NotImplemented(Error):
    """An option cannot be honoured."""


# nnopt raises none of these, but programs name them in their handlers.
class RuntimeException(Error):
    pass


class EPFail(Error):
    pass


class EngineError(Error):
    pass


class NoModel(Error):
    pass


class ModelLoaded(Error):
    pass


class ModelLoadCanceled(Error):
    pass


class ModelRequiresCompilation(Error):
    pass


class NotFound(Error):
    pass


class DeviceReset(Error):
    pass
