"""Telling whether a tensor still holds what it held, without reading it.

A tensor's version counter misses writes through `.data`, and a tensor made in inference mode has none. So its storage
is marked as copy-on-write instead, with no second owner. Whatever then asks for a pointer to write through takes the
mark off, at no cost. Memory that NumPy or a file has a share in cannot be watched that way, and is hashed each time.
"""

from weakref import WeakKeyDictionary, ref

import numpy as np
import torch
import xxhash

from nnopt.aten.tensors import array_of

_marks: WeakKeyDictionary[torch.UntypedStorage, object] = WeakKeyDictionary()
"""For each storage, a token that is replaced whenever it is marked anew. Several graphs may watch one."""

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def _digest(tensor: torch.Tensor) -> int:
    array = array_of(tensor)
    in_memory_order = array.transpose(np.argsort(array.strides, kind="stable")[::-1])
    return xxhash.xxh3_128_intdigest(np.ascontiguousarray(in_memory_order).reshape(-1).view(np.uint8).data)


def _marked(tensor: torch.Tensor) -> object | None:
    """Mark the tensor's storage and give its token, or give None if it cannot be watched."""
    storage = tensor.untyped_storage()
    if not storage.resizable() or storage.is_shared():
        return None
    if not (_is_marked(tensor) and storage in _marks):
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:
            return None
        _marks[storage] = object()
    return _marks[storage]


class Watch:
    """Remembers what one tensor held, without keeping the tensor alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.digest = ref(tensor), _digest(tensor)
        self._note(tensor)

    def _note(self, tensor: torch.Tensor) -> None:
        self._token, self._offset = _marked(tensor), tensor.storage_offset()

    def is_untouched(self, tensor: torch.Tensor) -> bool:
        """Whether this is the watched tensor and its mark is still on. It may say no of one that is unchanged."""
        return (
            tensor is self.tensor()
            and _is_marked(tensor)
            and _marks.get(tensor.untyped_storage(), self) is self._token
            and tensor.storage_offset() == self._offset
        )

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether this tensor has the same contents, in which case it is the one that is watched from now on."""
        if self.is_untouched(tensor):
            return True
        if _digest(tensor) != self.digest:
            return False
        self.tensor = ref(tensor)
        self._note(tensor)
        return True
