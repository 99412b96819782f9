"""The `nn` dialect: operators, the expression builder, and the IR that carries them."""

from nnopt.dialects.nn.attributes import *
from nnopt.dialects.nn.contraction import *
from nnopt.dialects.nn.control import *
from nnopt.dialects.nn.elementwise import *
from nnopt.dialects.nn.expansion import *
from nnopt.dialects.nn.expr import *
from nnopt.dialects.nn.indexing import *
from nnopt.dialects.nn.ir import *
from nnopt.dialects.nn.leaves import *
from nnopt.dialects.nn.module import *
from nnopt.dialects.nn.movement import *
from nnopt.dialects.nn.normalization import *
from nnopt.dialects.nn.operator import *
from nnopt.dialects.nn.reduction import *
from nnopt.dialects.nn.views import *
from nnopt.dialects.nn.window import *
