"""Telling two users' operators apart. Equal ops on the same operands are merged, so no difference may be overlooked."""

from collections.abc import Hashable

import numpy as np


def fingerprint(value: object) -> Hashable:
    """A key that is equal for two values only if one can stand for the other, which 0.0 and -0.0 cannot."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, dict):
        return tuple((key, fingerprint(item)) for key, item in value.items())
    if isinstance(value, int | float):
        return type(value).__name__, repr(value)
    return value if isinstance(value, Hashable) else id(value)


def have_equal_state(one: object, other: object) -> bool:
    return type(one) is type(other) and fingerprint(vars(one)) == fingerprint(vars(other))


def hash_of_state(one: object) -> int:
    return hash(fingerprint(vars(one)))
