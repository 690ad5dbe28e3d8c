"""The benchmark's plain ways do what the engine does, and a cell notices if they do not."""

from dataclasses import replace

import pytest
import torch
from tiny import tiny_model

from anchorprobe import Edit, Engine, Trace
from benchmarks.matrix import plain
from benchmarks.matrix.cell import Cell


def test_a_cell_is_measured_only_if_both_ways_agree():
    engine, ids = Engine(tiny_model()), list(range(10, 30))
    edits = [Edit("resid", 1, add=torch.ones(32))]
    traces = [Trace(ids, [19], [8, 9]), Trace(ids[:15], [14]), Trace(ids[::-1], [19], edits=edits)]
    assert plain.generate(engine.model, traces, 4, [2]) == engine.generate(traces, 4, lambda new: new[-1] == 2)

    def theirs(own):
        return lambda: torch.stack(plain.read(engine.model, own, "mlp"), dim=1)

    cell = Cell("read", "two", lambda: engine.read(traces[:2], ["mlp"])["mlp"], theirs(traces[:2]))
    assert float(cell.measure()["over the plain way"]) > 0
    with pytest.raises(SystemExit, match="disagree"):
        replace(cell, plain=theirs([replace(traces[0], cut=()), traces[1]])).measure()
