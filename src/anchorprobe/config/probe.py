"""The section `probe` of a study file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from anchorprobe.config.options import Site, Token
from anchorprobe.config.validation import (
    Distinct,
    Options,
    Positive,
)

_PLAIN = {"c": [1.0], "balanced": False, "standardize": False}  # scikit-learn's defaults


class Fitting(Options):
    """How a probe is fitted."""

    recipe: Literal["tuned", "plain"] = "tuned"
    c: Annotated[list[Positive], Field(min_length=1), Distinct] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1]
    balanced: bool = True
    standardize: bool = True

    @model_validator(mode="before")
    @classmethod
    def _plain_fixes_the_rest(cls, given: object) -> object:
        if not (isinstance(given, dict) and given.get("recipe") == "plain"):
            return given
        for key, value in _PLAIN.items():
            if given.get(key, value) != value:
                raise ValueError(f"the recipe plain fixes `{key}` at {value}. Remove `{key}`, or use the recipe tuned")
        return given | _PLAIN

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ProbeOptions(Fitting):
    sites: Annotated[list[Site], Field(min_length=1), Distinct] = ["mlp"]
    tokens: Annotated[list[Token], Field(min_length=1), Distinct] = ["answer_last"]

    @property
    def fitting(self) -> Fitting:
        return Fitting(recipe=self.recipe, c=sorted(self.c), balanced=self.balanced, standardize=self.standardize)


class MainProbe(Options):
    """The probe and knockout that experiments and detectors build on: the study's first site and token."""

    site: Site
    token: Token
    renormalise: bool = True  # whether the cut comes before the softmax
    probe: Fitting = Fitting()
    seed: int = 0
