"""What a user can choose about optimization."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from nnopt.core.errors import Error

NARROW_WEIGHTS = ("float16", "bfloat16", "int8", "int4")
PRECISIONS = ("bfloat16", "int8")
LOSSY_SETTINGS = {"weights": NARROW_WEIGHTS, "precision": PRECISIONS}
"""The settings by which a user gives up precision, with the values that each may have beside None."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    optimize: bool = True
    """If it is false, `optimize` makes a plain copy, and `compile` rewrites nothing."""
    force_bias_through_conv: bool = False
    """Move a bias through a padded convolution, at the price of a bias per position."""
    fuse_layernorm: bool = True
    """Recognise layer norm."""
    div_to_mul: bool = True
    """Turn division by a constant into multiplication."""
    fast_math: bool = False
    """Also apply the rules that assume finite values, and let the others round sensitive values differently."""
    winograd: bool = True
    """Allow Winograd convolution."""
    weights: str | None = None
    """Narrow the large float weights of products and tables to one of NARROW_WEIGHTS."""
    precision: str | None = None
    """Let products round their operands to one of PRECISIONS."""
    exact_activations: bool = False
    """Never round activations to 8 bits for narrow weights, even where the file allows it."""
    skip_padding: bool = False
    """Do no work on the positions that an attention mask hides, and give zeros there."""
    disabled_rules: Iterable[str] = ()
    """Names of rules that must not fire."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(field.default, bool):
                if (value := getattr(self, field.name)) not in (True, False):  # the string "false" would count as true
                    raise Error(f"the setting {field.name} must be True or False; got {value!r}")
                object.__setattr__(self, field.name, bool(value))
        for name, choices in LOSSY_SETTINGS.items():
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value in choices):
                raise Error(f"the setting {name} must be None or one of {list(choices)}; got {value!r}")
        if self.exact_activations and self.precision == "int8":
            raise Error('the setting precision="int8" rounds activations to 8 bits, which exact_activations forbids')
        given = self.disabled_rules
        names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(name, str) for name in names):
            raise Error(f"the setting disabled_rules must hold the names of rules; got {given!r}")
        object.__setattr__(self, "disabled_rules", tuple(sorted(set(names))))

    @property
    def lossy(self) -> dict[str, str]:
        """Those of LOSSY_SETTINGS that are set, with their values."""
        return {name: value for name in LOSSY_SETTINGS if (value := getattr(self, name)) is not None}

    def has(self, setting: str) -> bool:
        """Whether a setting is on, given its name, or has one value, given as in "precision=int8"."""
        name, _, value = setting.partition("=")
        return bool(getattr(self, name) == value if value else getattr(self, name))
