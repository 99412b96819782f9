"""What a form needs to know of the op that it is building, whatever the format."""

from dataclasses import dataclass

from nnopt.dialects.nn import Expr
from nnopt.frontends.common.computed import Computed
from nnopt.frontends.common.known import Known


@dataclass(frozen=True)
class Site:
    """The place of one op in the model that is being imported. A front end adds the fields that its own ops need.

    A form takes a site if it defines a size, checks data, draws noise or builds a region.
    """

    name: str
    """The op's name in the model, which errors and reports show."""
    operands: tuple[Expr, ...]
    """The tensors that the op is given. A region that it builds may use any of them."""
    known: Known
    computed: Computed

    @property
    def noise_name(self) -> str:
        """The name from which the op's stream of random numbers is derived."""
        return self.name
