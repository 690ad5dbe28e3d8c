"""The section `probe` of a study file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Self

from pydantic import Field, PrivateAttr

from anchorprobe.config.options import Site, Token
from anchorprobe.config.validation import Distinct, Options, Positive, added_later


class Recipe(Options):
    """A probe family and its options. The defaults here are those of the default family; a study fills in another's."""

    recipe: str = "tuned"
    c: Annotated[list[Positive], Field(min_length=1), Distinct] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1]
    balanced: bool = True
    standardize: bool = True


class Fitting(Recipe):
    """How a probe is fitted."""

    source: str | None = added_later()  # the state of the family's code, so that a change to it fits the probes again
    _plugins: Sequence[str] = PrivateAttr(())

    @property
    def plugins(self) -> Sequence[str]:
        """Where the family is looked for, if it is not built in. That is no setting, since a plugin may be moved."""
        return self._plugins

    def among(self, plugins: Sequence[str]) -> Self:
        found = self.model_copy()
        found._plugins = plugins
        return found

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ProbeOptions(Recipe):
    sources: ClassVar[Mapping[str, str | None]] = {}  # of each family that the study knows

    sites: Annotated[list[Site], Field(min_length=1), Distinct] = ["mlp"]
    tokens: Annotated[list[Token], Field(min_length=1), Distinct] = ["answer_last"]

    @property
    def fitting(self) -> Fitting:
        own = self.model_dump(include=set(Recipe.model_fields)) | {"c": sorted(self.c)}
        return Fitting.model_validate(own | {"source": self.sources.get(self.recipe)})


class MainProbe(Options):
    """The probe and knockout that experiments and detectors build on: the study's first site and token."""

    site: Site
    token: Token
    renormalise: bool = True  # whether the cut comes before the softmax
    probe: Fitting = Fitting()
    seed: int = 0

    def among(self, plugins: Sequence[str]) -> Self:
        """With the plugins that may define its family."""
        return self.model_copy(update={"probe": self.probe.among(plugins)})
