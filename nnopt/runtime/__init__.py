"""Runs compiled code: the JIT, threads, memory, the cache and the callable model. It imports no compiler."""
