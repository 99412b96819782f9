"""Planning memory: every allocation becomes a view of the arena, which is a few regions.

Buffers whose lives do not overlap share a slot, the most recently freed one first, because it is still in the cache.
A slot is as large as its largest buffer, which may depend on the open dimensions. What a kernel allocates is its
workspace, which lives for one call; what it allocates in a parallel loop is there once for each thread. The first
thread's copy comes last, in a workspace as in a region, so the runtime can add one for each thread that it has.

The first region holds all that the inputs' shapes give a size to. Each computed symbol has another, which is reserved
once the symbol is known, for the buffers whose sizes it completes.
"""
