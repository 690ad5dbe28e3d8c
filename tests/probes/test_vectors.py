"""Stored rows on their way to a device, against plain indexing. The GPU is a pretend one."""

from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from engine.pretend_gpus import PretendGpus

from anchorprobe.activations.store import Activations
from anchorprobe.activations.vectors import Part, Vectors
from anchorprobe.probes.family import built_in_families
from anchorprobe.probes.train import score_probes, train_and_score, train_probes
from anchorprobe.runtime import fitting
from anchorprobe.runtime.storage import write_json
from anchorprobe.runtime.tensors import save_tensors

FAMILIES = built_in_families()
TOKENS = ["answer_last", "answer_before", "final"]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_rows_that_are_picked_ordered_and_joined_equal_indexing(device):
    torch.manual_seed(0)
    blocks, places = torch.randn(3, 2, 9, 4).bfloat16(), torch.randint(9, (3, 5))
    parts = [Part((str(number), "mlp"), blocks[number], places[number]) for number in range(3)]
    rows = torch.cat([block[:, own] for block, own in zip(blocks, places, strict=True)], dim=1)
    order, marks = torch.randperm(10), (torch.rand(15) < 0.6) & (torch.arange(15) >= 5)  # none of the first part
    joined = Vectors.joined([Vectors(parts[:1]), Vectors(parts[1:], order)])
    with PretendGpus():
        assert Vectors(parts).among(marks).to(device).cpu().equal(rows[:, marks])
        assert joined.among(marks).to(device).cpu().equal(rows[:, [*range(5), *(5 + order).tolist()]][:, marks])
        assert Vectors(parts).among(torch.zeros(15, dtype=torch.bool)).to(device).shape == (2, 0, 4)


@pytest.mark.parametrize(
    "recipe", [FAMILIES["plain"].fitting(), FAMILIES["tuned"].fitting(c=[1e-3, 0.1]), FAMILIES["class_means"].fitting()]
)
def test_a_sites_probes_equal_those_fitted_alone_and_each_vector_goes_to_the_gpu_once(recipe, tmp_path, monkeypatch):
    torch.manual_seed(0)
    blocks, ids = torch.randn(2, 4, 100, 12), list(map(str, range(90)))
    shards = []
    for name, block in zip("ab", blocks, strict=True):
        save_tensors(tmp_path / name, {"mlp": block})
        shards.append({"file": name, "vectors": {token: torch.randperm(100)[:45].tolist() for token in TOKENS}})
    index = {"layers": 4, "width": 12, "ids": ids, "shards": [], "untouched": shards, "conditions": ["clean"]}
    write_json(tmp_path / "index.json", index)
    views = [Activations(tmp_path / "index.json", "mlp", token, ids) for token in TOKENS]
    samples = pd.DataFrame({"correct": (torch.rand(90) < 0.5).numpy(), "split": ["train", "validation", "test"] * 30})
    alone = [train_probes(view, samples, recipe) for view in views]
    scores = [score_probes(probes, view, samples) for probes, view in zip(alone, views, strict=True)]

    class Counting(PretendGpus):
        sent = 0

        def _move(self, name, tensor, *args, **kwargs):
            self.sent += tensor.numel() * (tensor.ndim == 3 and args == ("cuda:0",))
            return super()._move(name, tensor, *args, **kwargs)

    monkeypatch.setattr(fitting, "fitting_device", lambda: "cuda:0")
    monkeypatch.setattr(fitting, "GPU_CHUNK_BYTES", 1)
    card = SimpleNamespace(total_memory=fitting.CHUNKS_IN_CARD * 2 * 90 * 12 * 4)  # so a chunk has two layers
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert [*fitting.layer_chunks(4, 90 * 12, on_host=False)] == [slice(0, 2), slice(2, 4)]
    with Counting() as gpu:
        together = train_and_score(views, samples, recipe)
    assert gpu.sent == blocks.numel()
    for (probes, table), own, expected in zip(together, alone, scores, strict=True):
        torch.testing.assert_close(probes.weight, own.weight, atol=1e-3, rtol=0)
        pd.testing.assert_frame_equal(table, expected)
