"""The `nn` dialect: operators, the expression builder, and the IR that carries them.

The names in `__all__` are public: they are what rules and passes are written in. The others serve the rest of nnopt.
"""

from nnopt.dialects.nn.attributes import *
from nnopt.dialects.nn.axes import *
from nnopt.dialects.nn.blocks import *
from nnopt.dialects.nn.building import *
from nnopt.dialects.nn.contraction import *
from nnopt.dialects.nn.control import *
from nnopt.dialects.nn.dense import *
from nnopt.dialects.nn.elementwise import *
from nnopt.dialects.nn.emission import *
from nnopt.dialects.nn.expansion import *
from nnopt.dialects.nn.indexing import *
from nnopt.dialects.nn.ir import *
from nnopt.dialects.nn.looping import *
from nnopt.dialects.nn.matrices import *
from nnopt.dialects.nn.module import *
from nnopt.dialects.nn.movement import *
from nnopt.dialects.nn.narrow import *
from nnopt.dialects.nn.normalization import *
from nnopt.dialects.nn.operator import *
from nnopt.dialects.nn.reduction import *
from nnopt.dialects.nn.rows import *
from nnopt.dialects.nn.sizes import *
from nnopt.dialects.nn.tails import *
from nnopt.dialects.nn.trees import *
from nnopt.dialects.nn.views import *
from nnopt.dialects.nn.window import *
from nnopt.dialects.nn.work import *

BUILT_IN.update(OPERATORS)

__all__ = [  # noqa: RUF022
    # Expressions, and the ops of a function
    "Expr", "Op", "Type", "Value", "constant_of", "ops_of", "type_of",
    # Families of operators
    "AlongAxes", "Elementwise", "Function", "Operator", "Pool", "Reduce", "Windowed",
    # Operators with parameters
    "ArgSort", "Attention", "BatchNorm", "Bitcast", "Broadcast", "Cast", "Concat", "Constant", "Conv", "Cumulative",
    "DimValue", "Einsum", "Gather", "Iota", "LayerNorm", "LogSoftmax", "MatMul", "MaxPool", "Pad", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "RmsNorm", "Scatter", "Select", "Slice", "Softmax",
    "SumPool", "Transpose",
    # Their builders
    "arg_sort", "attention", "batch_norm", "bitcast", "broadcast", "cast", "concat", "constant", "conv", "cumulative",
    "dim_value", "einsum", "gather", "iota", "layer_norm", "log_softmax", "matmul", "max_pool", "pad", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum", "reshape", "rms_norm", "scatter", "select", "slice_axis",
    "softmax", "sum_pool", "transpose",
    # Loops and branches
    "branch", "loop_over", "loop_while",
    # Views that are left out where they change nothing
    "reshaped", "sliced", "stretched", "transposed",
    # Scalar functions, which are both
    "absolute", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "bit_and", "bit_not", "bit_or", "bit_xor",
    "ceil", "clamp", "cos", "cosh", "div", "elu", "equal", "erf", "erfc", "exp", "expm1", "floor", "gelu",
    "gelu_tanh", "hard_swish", "is_nan", "leaky_relu", "less", "less_equal", "log", "log1p", "maximum", "minimum",
    "mul", "neg", "power", "relu", "rem", "round_even", "rsqrt", "shift_left", "shift_right", "sigmoid", "silu", "sin",
    "sinh", "softplus", "sqrt", "square", "sub", "tan", "tanh",
]  # fmt: skip
