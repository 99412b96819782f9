"""Which build of nnopt this is. A version number would go stale between commits."""

import hashlib
import os
from functools import cache


@cache
def source_digest() -> str:
    package, digest = os.path.dirname(os.path.dirname(__file__)), hashlib.sha256()
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(package) for name in names]
    for path in sorted(path for path in paths if path.endswith((".py", ".ll"))):  # pathlib takes thrice as long
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(f"\0{path[len(package) :]}\0") + file.read())
    return digest.hexdigest()[:16]
