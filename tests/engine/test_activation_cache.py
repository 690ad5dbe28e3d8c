"""What generation leaves behind, against reading its answers again."""

import pytest
import torch
from tiny import ARCHITECTURES, tiny_model
from torch.testing import assert_close

from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.cpu import lay_out
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.trace import Trace

SITES = ["attn", "mlp", "resid"]
PROMPTS = [[1, 9, 8, 7, 20, 21], [1, 9, 8, 30], [1, 9, 8, 7, 20, 21], [1, 9, 8, 7, 20, 21, 5, 6, 44], [1, 9, 8, 7]]


def finished(ids):
    return ids[-1] % 4 == 0


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_trail_equals_a_literal_pass_over_prompt_and_answer(architecture):
    model, recorded = tiny_model(architecture), ActivationCache(SITES, lambda ids: not finished(ids))
    answers = Engine(model, batch_tokens=2).generate_with_cache(PROMPTS, 4, finished, recorded)
    assert answers == Engine(model).generate(PROMPTS, 4, finished)
    for row, (prompt, answer) in enumerate(zip(PROMPTS, answers, strict=True)):
        fed = answer[:-1] if finished(answer) else answer
        step_ids, ids = [(row, step) for step in range(len(fed) + 1)], prompt + fed
        expected = literal_read(model, Trace(ids, range(len(prompt) - 1, len(ids))), SITES)
        assert_close(recorded.hidden(step_ids), expected, atol=3e-4, rtol=1e-4)
        with pytest.raises(KeyError):
            recorded.hidden([(row, len(fed) + 1)])
        guesses = list(enumerate(answer, len(prompt) - 1))
        _, (rating,) = Engine(model).read_and_rate([Trace(ids, [len(prompt) - 1])], [], [guesses])
        assert_close(recorded.ratings(step_ids[: len(answer)]), rating, atol=3e-4, rtol=1e-4)


def test_ratings_equal_their_definitions_even_with_impossible_tokens():
    logits = torch.randn(20, 50, generator=torch.Generator().manual_seed(0))
    logits[:, 7] = -torch.inf
    log_p, top = logits.log_softmax(-1), logits.topk(2).values
    entropy = torch.distributions.Categorical(logits=logits).entropy()
    assert_close(rate(logits, [3] * 20), torch.stack([log_p[:, 3], entropy, top[:, 0] - top[:, 1]], dim=1))


@pytest.mark.parametrize("tied", [False, True])
def test_a_model_that_was_laid_out_for_speed_gets_its_very_weights_back(tied):
    model = tiny_model("qwen2", tie_word_embeddings=tied)
    before = {name: value.clone() for name, value in model.named_parameters()}
    lay_out(model, decoding=True, gradients=False)
    lay_out(model, decoding=False, gradients=True)
    assert_close(dict(model.named_parameters()), before, atol=0, rtol=0)
