"""The thresholds by which rules judge whether a change to the graph pays."""

SMALL_BYTES = 4 << 20
"""A constant up to this size is not worth a thought: it may be made by folding, or copied for one of its users."""
LARGEST_BIAS = 1 << 23
"""The most elements in a bias that is worth rewriting."""
MOST_PIECES, NARROWEST_PIECE = 8, 16
"""Beyond these, an op that is cut into pieces spends its time starting and finishing kernels."""
MOST_MERGED_PARTS = 32
"""Each merge of two concatenations lists all the parts again, so without a limit a growing one takes quadratic time."""
LONGEST_DETOUR = 32
"""The most ops between a fork and its join that a transpose is carried past, which bounds the search."""
MOST_MERGED_BYTES = 4 << 20
"""Products with more weights than this gain nothing from being merged, and their weights would be copied."""
MOST_FUSED_OPS = 48
"""Past this a kernel would run out of registers, and gain little more."""
MOST_PICKS = 4
"""So many gathers may each compute anew the elements that they pick, as the taps of a cubic filter do."""
LONGEST_DECODING = 16
"""The most ops between the stored form of weights and their product, which bounds the search."""
MOST_RANGE_STEPS, LARGEST_SCANNED = 32, 1 << 16
"""The most ops that are followed, and the most elements of a constant that are read, to find a value's range."""
MOST_CROSSED_VIEWS = 8
"""The most views between a product and a scale that folds into it. A transposed convolution has up to six."""
