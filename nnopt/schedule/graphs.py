"""The thresholds by which rules judge whether a change to the graph pays."""

SMALL_BYTES = 4 << 20
"""A constant up to this size is not worth a thought: it may be made by folding, or copied for one of its users."""
LARGEST_BIAS = 1 << 23
"""A bias with more elements than this is not worth rewriting."""
MOST_PIECES = 8
"""An op that is cut into more pieces than this spends its time starting and finishing kernels."""
NARROWEST_PIECE = 16
"""A piece with fewer columns than this would not fill a tile."""
MOST_MERGED_PARTS = 32
"""Each merge of two concatenations lists all the parts again, so without a limit a growing one takes quadratic time."""
LONGEST_DETOUR = 32
"""A transpose is carried past at most this many ops between a fork and its join, which bounds the search."""
MOST_MERGED_BYTES = 4 << 20
"""Products with more weights than this gain nothing from being merged, and their weights would be copied."""
MOST_FUSED_OPS = 48
"""A kernel with more ops than this would run out of registers, and gain little more."""
MOST_PICKS = 4
"""Up to this many gathers may each compute anew the elements that they pick, as the taps of a cubic filter do."""
LONGEST_DECODING = 16
"""At most this many ops are followed from a product to the stored form of its weights, which bounds the search."""
MOST_RANGE_STEPS = 32
"""At most this many ops are followed to find a value's range, which bounds the search."""
LARGEST_SCANNED = 1 << 16
"""A constant with more elements than this is not read for its range, which would take too long."""
MOST_CROSSED_VIEWS = 8
"""A scale folds into a product across at most this many views. A transposed convolution has up to six."""
MOST_HANDED_ON = 4
"""A kernel leaves up to this many ops to its reader, if it can then store bytes. Dequantizing them takes four."""
WIDEST_HOISTED_ROW = 1 << 14
"""A product with more columns than this stays in its scan, since its results for all steps would take much memory."""
