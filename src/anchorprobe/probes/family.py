"""What a probe family is. The built-in ones and those of plugins are values of this one class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from anchorprobe.config.probe import Fitting, Recipe
from anchorprobe.config.validation import require_identifier, require_known
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.plugins import Plugin, defined_in, defined_under, load_plugin

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]
_UNREAD = {"c": [1.0], "balanced": False, "standardize": False}  # the value of each key that a family does not read


@dataclass(frozen=True)
class Examples:
    """The training rows of one layer, to which one probe is fitted. All tensors are on the CPU."""

    features: "Tensor"  # [rows, width], in float32
    labels: "Tensor"  # [rows]: true for a wrong answer, or for whatever else the probe is to predict
    row_weights: "Tensor"  # [rows]. Under `balanced`, both classes weigh the same in all
    c: float
    standardize: bool


@dataclass(frozen=True, kw_only=True)
class Family:
    """A kind of probe, which `probe.recipe` names.

    `fit` returns one probe's tensors. For a linear family they are `weight` [width] and `bias` [], for raw features.
    Any other family has `logits`, which turns its tensors and features [rows, width] into log-odds [rows].

    `options` holds those of the keys `c`, `balanced` and `standardize` that the family reads, with their defaults.
    """

    name: str
    fit: Callable[[Examples], Weights] | None = None
    # In the place of `fit`, all probes at once and on the job's device: from features [layers, rows, width], and labels
    # and row weights [sets, rows], tensors that begin with [layers, sets, cs].
    fit_many: "Callable[[Tensor, Tensor, Tensor, Fitting], Weights] | None" = None
    logits: "Callable[[Weights, Tensor], Tensor] | None" = None
    options: Mapping[str, Any] = field(default_factory=dict)
    logistic: bool = False  # whether it is an L2-penalised logistic regression, which PR can train with its scalars
    cost: float = 1  # of fitting it, for the estimates of time. That of the default family is 1
    version: int = 1  # raise it when the results change; a plugin's edits are noticed without

    def __post_init__(self) -> None:
        require_identifier(self.name)
        require_known("options", self.options, list(_UNREAD))
        if not isinstance(self.options, Mapping):
            raise TypeError("`options` must give each key's default, as in {'balanced': True}")
        if bool(self.fit) == bool(self.fit_many):
            raise ValueError("a family needs either a `fit` or a `fit_many`")
        Recipe(**self.options)  # checks the defaults

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The section `probe`, with this family's defaults. A key that it would ignore is refused."""
        for key, value in _UNREAD.items():
            if key not in self.options and given.get(key, value) != value:
                raise ValueError(f"the recipe {self.name} fixes `{key}` at {value}. Remove `{key}`, or use another")
        return {**_UNREAD, **self.options, **given}

    def fitting(self, **options: Any) -> Fitting:
        """For a fit outside any study."""
        return Fitting(recipe=self.name, **self.settings(options))

    def source(self, plugin: Plugin | None) -> str | None:
        """What tells one state of its code from another."""
        return plugin.digest if plugin else f"version {self.version}" if self.version != 1 else None


@cache
def built_in_families() -> dict[str, Family]:
    return {family.name: family for family in defined_under("anchorprobe.probes.families", Family)}


def find_family(name: str, plugins: Sequence[str]) -> tuple[Family, str | None]:
    """The family and its `source`. The plugins are imported only if it is not built in."""
    if built_in := built_in_families().get(name):
        return built_in, built_in.source(None)
    for plugin in map(load_plugin, plugins):
        for family in defined_in(plugin.module, Family):
            if family.name == name:
                return family, family.source(plugin)
    raise AnchorprobeError(
        f"The probe family {name!r} is not built in, and no plugin that was named defines it. If you trust the plugin "
        "that does, give it as plugins=[FILE]."
    )


def family_of(fitting: Fitting) -> Family:
    family, source = find_family(fitting.recipe, fitting.plugins)
    if fitting.source not in (None, source):
        raise AnchorprobeError(f"The plugin with {family.name} was edited after this run had begun. Start it again.")
    return family
