"""What a user can choose about optimization."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    optimize: bool = True
    """False: `optimize` makes a plain copy, and `compile` rewrites nothing."""
    force_bias_through_conv: bool = False
    """Move a bias through a padded convolution, at the price of a bias per position."""
    fuse_layernorm: bool = True
    """Recognise layer norm."""
    div_to_mul: bool = True
    """Turn division by a constant into multiplication."""
    fast_math: bool = False
    """Also apply the rules that assume finite values."""
    winograd: bool = True
    """Allow Winograd convolution, which spreads a NaN or an infinity over its whole tile."""
    disabled_rules: Iterable[str] = ()
    """Names of rules that must not fire."""

    def __post_init__(self) -> None:
        names = [self.disabled_rules] if isinstance(self.disabled_rules, str) else self.disabled_rules
        object.__setattr__(self, "disabled_rules", tuple(sorted(set(names))))
