"""The limits on what is worked out while a model is imported. Those on the model itself are in `nnopt.core.limits`."""

FIXED_ELEMENTS = 64
"""An input whose values the code is made for, such as an axis, is a scalar or a vector of at most this length."""
KNOWN_ELEMENTS = 1 << 20
"""No tensor that is evaluated on the way to a shape may have more elements than this."""
FORMULA_PARTS = 256
"""This limits the products and functions in a size's formula. Past it the size is a number, or is computed as data."""
COMPUTED_ELEMENTS = 1024
"""This limits the elements of a tensor of sizes that come from data, such as the parts of a split."""
