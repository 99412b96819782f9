"""Which build of nnopt this is. A version number would go stale between commits."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(path for pattern in ("*.py", "*.ll") for path in package.rglob(pattern)):
        digest.update(f"\0{path.relative_to(package)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]
