"""Numbers that others made: the matrices of activation patching on GPT-2 that TransformerLens publishes."""

import json

import pytest
import torch
from test_pretrained import downloaded
from torch.testing import assert_close

from examples import ioi_patching

MATRICES = ["resid_pre", "attn_out", "mlp_out", "head_out_all_pos"]


@pytest.fixture(scope="module")
def published(shared_data):
    if not (path := shared_data / "gpt2_ioi_patching.json").is_file():
        pytest.skip(f"needs {path.name}")
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def prompts(published, tmp_path_factory):
    downloaded(ioi_patching.MODEL, tmp_path_factory.mktemp("gpt2"))
    return ioi_patching.load()


@pytest.mark.parametrize("layers", [[10], pytest.param(range(12), marks=pytest.mark.slow)], ids=["one layer", "whole"])
@pytest.mark.parametrize("matrix", MATRICES)
def test_the_example_gives_the_published_matrices(published, prompts, matrix, layers):
    assert [story.format(giver) for story, giver, _ in ioi_patching.CASES] == published["prompts"]
    found, expected = ioi_patching.restored(prompts, matrix, layers), torch.tensor(published[matrix])[list(layers)]
    assert_close(found, expected, atol=1e-5, rtol=0)
