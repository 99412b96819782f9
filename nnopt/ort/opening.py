"""From what a session is given to a compiled model, with ONNX Runtime's errors."""

import os
from dataclasses import replace
from pathlib import Path

from nnopt import api
from nnopt.core.errors import Error, Unsupported
from nnopt.core.mistaken import mistaken_file
from nnopt.core.settings import Settings
from nnopt.core.system.files import sparing
from nnopt.core.system.forks import import_whole
from nnopt.onnx.format import wire
from nnopt.onnx.format.bundle import Bundle
from nnopt.onnx.format.header import Header, header_of
from nnopt.ort import errors
from nnopt.ort.declarations import NodeArg
from nnopt.ort.installation import installed_settings
from nnopt.ort.options import DATA_FOLDER, GraphOptimizationLevel, SessionOptions, refuse
from nnopt.runtime.model import Model


def opened(source: str | bytes, options: SessionOptions) -> tuple[Bundle, Header]:
    place = source if isinstance(source, str) else "the model"
    if isinstance(source, str) and not os.path.exists(source):
        raise errors.NoSuchFile(f"there is no file {source}")
    try:
        folder = options._entries.get(DATA_FOLDER)
        bundle = Bundle.at(Path(source)) if isinstance(source, str) else Bundle.of(source)
        bundle = bundle.with_data_in(Path(folder)) if folder and isinstance(source, bytes) else bundle
        with bundle.main.reading() as stream:
            header = header_of(stream, bundle.main.size)
    except (wire.Malformed, EOFError):
        cause = mistaken_file(bundle.main.read(4096)) or "it is not ONNX, or is truncated"
        raise errors.InvalidProtobuf(f"{place}: {cause}") from None
    except Error as error:
        raise errors.InvalidProtobuf(str(error)) from None
    if header is None:
        raise errors.InvalidArgument(f"{place} has no graph")
    return bundle, header


def compiled(bundle: Bundle, inputs: list[NodeArg], options: SessionOptions) -> Model:
    if beyond_us := options._beyond_us():
        refuse(beyond_us[0])
    optimizes = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
    installed = installed_settings()
    settings = replace(installed, optimize=optimizes and installed.optimize)
    pinned = {x.name: x.shape for x in inputs if x._is_pinned and all(isinstance(dim, int) for dim in x.shape)}
    threads = min(options.intra_op_num_threads, api.MAX_THREADS) if options.intra_op_num_threads > 0 else None
    try:
        model = api.compile(bundle, shapes=pinned, threads=threads, settings=settings)  # type: ignore[arg-type]
        if options.optimized_model_filepath:
            _save_optimized(bundle, Settings(optimize=optimizes), Path(options.optimized_model_filepath))
    except Unsupported as error:
        raise _Refused(str(error)) from None
    except Error as error:
        raise errors.Fail(str(error)) from None
    return model


class _Refused(errors.Fail, errors.InvalidGraph, errors.NotImplemented):
    """ONNX Runtime raises one of these for an op that it lacks, by the op's domain."""


def _save_optimized(bundle: Bundle, settings: Settings, file: Path) -> None:
    from nnopt.inspection.subject import Subject

    with sparing([each.path for each in bundle.files if each.path]):
        import_whole("nnopt.inspection.export").optimize_file(Subject(bundle, settings=settings), file)
