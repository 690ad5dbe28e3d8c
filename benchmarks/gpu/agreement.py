"""Decides whether the engine agrees with the literal procedure, in float32 and in bfloat16."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.runtime.precision import full_float32
from benchmarks.gpu.engines import EngineFor
from benchmarks.gpu.models import convert_weights
from benchmarks.gpu.quantities import AFTER, BEFORE, EDITED, UNTOUCHED, by_engine, generation_shortfall, literally
from benchmarks.gpu.samples import draw_samples

SAMPLES = 4
FLOAT32_LIMIT = 1e-3
# In bfloat16 both procedures round, each in its own way, so both are compared with the float32 result. The engine may
# be this many times as far from it as the literal procedure is.
ROUNDING_FACTOR = 4
SHORTFALL_LIMITS = {"float32": 1e-3, "bfloat16": 0.5}  # an arbitrary token is 3 to 4 below the best


@dataclass(frozen=True)
class Comparison:
    dtype: str
    quantity: str
    error: float
    limit: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.limit  # NaN does not


def relative_error(found: Tensor, expected: Tensor) -> float:
    """The largest over the groups of [groups, values]."""
    return ((found.double() - expected.double()).norm(dim=1) / expected.double().norm(dim=1)).max().item()


def compare(model: PreTrainedModel, dtypes: list[str], engines: Mapping[str, EngineFor]) -> Iterator[Comparison]:
    """`model` comes in float32, and is left in the last of `dtypes`."""
    samples = draw_samples(SAMPLES, model.config.vocab_size)
    convert_weights(model, torch.bfloat16, torch.float32)  # so that it is the same model in both types
    exact = literally(model, samples)
    for one, other in [(BEFORE, UNTOUCHED), (AFTER, BEFORE), (EDITED, UNTOUCHED)]:
        if not relative_error(exact[one], exact[other]) > 10 * FLOAT32_LIMIT:
            raise RuntimeError(f"The check could not tell {one!r} from {other!r} in this model.")
    for dtype in dtypes:
        convert_weights(model, getattr(torch, dtype))
        rounded = exact if dtype == "float32" else literally(model, samples)
        for name, engine_for in engines.items():
            with engine_for(model) as engine:
                results, shortfall = by_engine(engine, samples), generation_shortfall(engine, model, samples)
            for quantity, found in results.items():
                limit = FLOAT32_LIMIT + ROUNDING_FACTOR * relative_error(rounded[quantity], exact[quantity])
                yield Comparison(dtype, f"{name}, {quantity}", relative_error(found, exact[quantity]), limit)
            yield Comparison(dtype, f"{name}, generation", shortfall, SHORTFALL_LIMITS[dtype])


def float32_product(device: str) -> Comparison:
    """A product against float64, with TF32 asked for. It would cost both procedures the same bits, and not show."""
    left, right = torch.randn(2, 512, 512, device=device)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with full_float32():
            found = left @ right
    finally:
        torch.set_float32_matmul_precision(before)
    return Comparison("float32", "a product, with TF32 on", relative_error(found, left.double() @ right.double()), 2e-5)
