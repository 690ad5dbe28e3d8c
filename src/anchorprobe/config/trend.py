"""The section `trends` of a study file."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from anchorprobe.config.validation import Options


def _not_a_switch(value: object) -> object:
    return str(value) if isinstance(value, bool) else value  # which is then refused, and not read as 0 or 1


class TrendOptions(Options):
    """A number for each of some models, such as its size or training step, against which their measures are drawn."""

    models: Annotated[dict[str, Annotated[FiniteFloat, BeforeValidator(_not_a_switch)]], Field(min_length=2)]
    label: str | None = None  # of the axis. By default the trend's name
    log: bool = False

    @model_validator(mode="after")
    def _fits_the_axis(self) -> Self:
        for model in (model for model, number in self.models.items() if self.log and number <= 0):
            raise ValueError(
                f"a logarithmic axis has no place for the number of {model}. Give one above 0, or drop `log`"
            )
        return self

    def named(self, name: str) -> Self:
        """With the label that it has under this name."""
        return self.model_copy(update={"label": name if self.label is None else self.label})
