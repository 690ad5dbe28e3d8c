"""Any sequence of integers means the same in a trace or an edit, and a mask is never taken for one."""

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe import Edit, Engine, Trace

IDS, VECTOR = list(range(10, 22)), torch.linspace(-1, 1, 32)
KINDS = {
    "tensor": torch.tensor,
    "column": lambda values: torch.tensor(values)[:, None],
    "tensors": lambda values: list(torch.tensor(values)),
    "array": lambda values: np.array(values, dtype=np.uint8),
    "tuple of an array": lambda values: (np.array(values),),
    "series": lambda values: pd.Series(values, index=range(50, 50 + len(values))),
    "iterator": iter,
}


def traces(kind):
    edits = [Edit("resid", 0, kind([6, 7]), add=VECTOR)]
    return [
        Trace(kind(IDS), kind([11]), kind([5])),
        Trace(kind(IDS), kind([11]), kind([4, 5]), layers=kind([1, 2]), heads=kind([0, 3]), queries=kind([9, 11])),
        Trace(kind(IDS), kind([11]), kind([5]), heads={torch.tensor(1): kind([2])}, edits=iter(edits)),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_any_sequence_of_integers_cuts_the_same(kind):
    engine, given = Engine(tiny_model()), traces(KINDS[kind])
    found = engine.read(given, ["resid"])["resid"]
    assert_close(found, engine.read(traces(list), ["resid"])["resid"], atol=0, rtol=0)
    assert (found - engine.read([Trace(IDS, [11])], ["resid"])["resid"])[-1].abs().amax((1, 2)).min() > 0.01
    assert given[2].edits and engine.generate([KINDS[kind](IDS)], 2, bool) == engine.generate([IDS], 2, bool)


def test_what_nonzero_and_a_tokenizer_return_is_read():
    mask = torch.arange(12) == 5
    assert Trace(torch.tensor([IDS]), [11], mask.nonzero()) == Trace(IDS, [11], [5])
    assert Trace(IDS, [11], mask.nonzero(as_tuple=True)).cut == [5] and Trace(IDS, [11], np.array([])).cut == []


MASK = torch.arange(12) == 5


@pytest.mark.parametrize("given", [MASK, MASK.tolist(), MASK.numpy(), MASK.long(), MASK[None].nonzero(), [5.5], "5"])
@pytest.mark.parametrize("name", ["cut", "queries", "layers", "heads", "positions"])
def test_a_mask_or_anything_else_is_refused(name, given):
    with pytest.raises(ValueError, match=f"{name} must be"):
        named = {"edits": [Edit("mlp", 0, given, add=VECTOR)]} if name == "positions" else {name: given}
        Trace(IDS, [11], **named).require_within(layers=12, heads=12)
