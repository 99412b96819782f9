"""The limits on what is worked out while a model is imported. Those on the model itself are in `nnopt.core.limits`."""

FIXED_ELEMENTS = 64
"""An input whose values the code is made for, such as an axis, is a scalar or a vector of at most this length."""
KNOWN_ELEMENTS = 1 << 20
"""No tensor that is evaluated on the way to a shape may have more elements than this."""
FORMULA_PARTS = 256
"""The formula of a size holds at most so many products and functions. Past that it is a number, or computed as data."""
COMPUTED_ELEMENTS = 1024
"""A tensor of sizes that come from data, such as the parts of a split, has at most so many elements."""
