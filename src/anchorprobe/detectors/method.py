"""What a detector method is. The built-in ones and those of plugins are values of this one class."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Literal

from anchorprobe.config.validation import require_identifier, require_known
from anchorprobe.detectors.shared_pass import SharedPass, shared_passes
from anchorprobe.probes.family import Weights
from anchorprobe.runtime.plugins import defined_under

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training

Kind = Literal["short", "long"]  # of answers
DEFAULT_METHOD = "combined"


@dataclass(frozen=True)
class Fitted:
    """What a method's `fit` returns.

    `weights` are saved, and given to its `score`. `scores` [rows] are those of all of the training's rows: a method
    without a `score` must give them, and another may, where fitting has already computed them.
    """

    weights: Weights = field(default_factory=dict)
    scores: "Tensor | None" = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to tell wrong answers from right ones. It is fitted on every dataset, and joins the detectors' tables.

    `fit` is called once per seed. `score` turns its weights and some answers into a tensor [rows], in which a higher
    number means a wrong answer; that is then calibrated on the validation rows. A method that has a `score` is saved
    with the detector, and one that has none is only compared.

    `needs` may hold "knockout" (it reads the view with E_Q cut), "model" (it runs the language model) and the `need`
    of any `SharedPass`.

    A method whose `kind` is long answers is a `TokenProbe`. Those are fitted together, and have no `fit` or `score`.
    """

    name: str
    title: str
    kind: Kind = "short"
    fit: "Callable[[Training], Fitted] | None" = None
    score: "Callable[[Weights, Inputs], Tensor] | None" = None
    # `score` for several detectors' weights at once, as [detectors, rows], where that saves reading the inputs again.
    score_many: "Callable[[Sequence[Weights], Inputs], Tensor] | None" = None
    needs: Collection[str] = ()
    switch: str | None = None  # a key under `detectors` that turns it off
    default: bool = True  # of that key
    probability: bool = False  # its scores are P(wrong) as they stand: they get no calibration and one seed
    claim: str | None = None  # a statement that it beats the plain probe, for the report to judge
    twin: str | None = None  # the pathway-blind method that is that claim's control
    passes: float = 1  # over question and answer, of which generation gives the first
    description: str = ""  # in Markdown, for the manual
    version: int = 1  # raise it when the results change; a plugin's edits are noticed without
    order: float = 100  # its place among the others in the tables

    def __post_init__(self) -> None:
        require_identifier(self.name)
        require_identifier(self.switch or self.name)
        require_known("needs", self.needs, ["knockout", "model", *(one.need for one in shared_passes().values())])
        if self.kind == "short" and not self.fit:
            raise ValueError("a method needs a `fit`")
        if self.score and (self.shared or self.probability):
            raise ValueError(
                "a method with a `score` is calibrated and saved, so it cannot use a shared pass or `probability`"
            )

    @property
    def shared(self) -> list[SharedPass]:
        """The shared passes that it reads. They are made for single datasets, and not for pools."""
        return [one for one in shared_passes().values() if one.need in self.needs]

    @property
    def test_rows_only(self) -> bool:
        return any(one.test_rows_only for one in self.shared)

    @property
    def transfers(self) -> bool:
        """Whether it is also tried on the other datasets, which is done from their stored, untouched passes."""
        return self.score is not None and not self.needs


@cache
def built_in_methods(kind: Kind = "short") -> dict[str, Method]:
    found = sorted(defined_under("anchorprobe.detectors.methods", Method), key=lambda method: method.order)
    return {method.name: method for method in found if method.kind == kind}
