"""The next cache of rows that have unequal lengths, as a plain call makes it. A stream does without this copy."""

from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.tensors import roots


def append_rows(epilogue: Epilogue) -> None:
    kernel, out, (past, new, given) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    *heads, length, depth = out.shape
    added, lengths = new.shape[-2], kernel.empty(given.shape, I64)
    with kernel.builder.alone(), kernel.generic(given.shape) as g:
        most = dims.minimum(past.shape[-2], length - added)
        g.store(lengths[g.index], g.below(kernel.element(g, given, g.index), most + 1, kernel.nodes[epilogue.anchor]))
    for head in kernel.builder.loops(heads, roots(out), parallel=kernel.target.threads > 1):
        kept = lengths.index_at(head[:1])
        for source, start, count in (past, 0, kept), (new, kept, added), (None, kept + added, length - kept - added):
            with kernel.generic([count, depth]) as g:
                position, d = g.index
                value = 0 if source is None else kernel.element(g, source, [*head, position, d])
                g.store(out[*head, start + position, d], value)
