"""The sweep of activation patching over GPT-2's heads, against the fastest nnsight version that we could write."""

import time
from functools import partial

import torch
from nnsight import NNsight
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

from anchorprobe import Trace
from anchorprobe.engine.model.caches import cache_keyword
from benchmarks.printing import Rows, print_table
from examples.ioi_patching import MODEL, Patching, load

PROMPTS, ROUNDS = 4, 3


def with_engine(prompts: list[Patching]) -> Tensor:
    """[prompts, layers · heads, width]: the last layer's output at the last token. Making the traces is part of it."""
    engine, found = prompts[0].engine, []
    for one in prompts:
        traces = [trace for layer in range(engine.layers) for trace in one.sweep("head_out_all_pos", layer)]
        found.append(engine.read([Trace(one.corrupted, one.positions[-1:]), *traces], ["resid"])["resid"][-1, 1:, 0])
    return torch.stack(found)


@torch.no_grad()
def with_nnsight(decoder: NNsight, prompts: list[Patching], shares: bool) -> Tensor:
    """The same, in a batch for each layer that has all its heads and all prompts.

    If it `shares`, the tokens before the giver are cached, and the layers before the patch are skipped.
    """
    heads, start, found = decoder.config.n_head, prompts[0].differing[0] if shares else 0, []
    ids, clean = torch.tensor([one.corrupted for one in prompts]), torch.stack([one.clean["heads"] for one in prompts])
    whole = decoder._module(input_ids=ids, use_cache=True, output_hidden_states=True) if shares else None
    for layer in range(len(decoder.h)):
        cache = DynamicCache()
        for number, kept in enumerate(whole.past_key_values.layers if shares else ()):
            cache.update(*(one[:, :, :start].repeat(heads, 1, 1, 1) for one in (kept.keys, kept.values)), number)
        stream = whole.hidden_states[layer][:, start:].repeat(heads, 1, 1) if shares else None
        patches = clean[:, layer, start:].unflatten(2, (heads, -1)).movedim(2, 0)
        with decoder.trace(input_ids=ids[:, start:].repeat(heads, 1), **{cache_keyword(decoder._module): cache}):
            for block in decoder.h[: layer if shares else 0]:
                block.skip(stream)
            mixed = decoder.h[layer].attn.c_proj.input
            mixed.view(heads, len(ids), -1, heads, patches.shape[-1])[range(heads), :, :, range(heads)] = patches
            found.append(decoder.h[-1].output[:, -1])
    return torch.cat(found).unflatten(0, (-1, len(ids))).transpose(0, 1)


def measure(workload: object = None) -> Rows:
    """Whatever the workload's model, this is GPT-2, on the first `PROMPTS` of the example's."""
    prompts, decoder = load()[:PROMPTS], NNsight(AutoModelForCausalLM.from_pretrained(MODEL).transformer)
    works = {
        "nnsight, a batch for each layer": partial(with_nnsight, decoder, prompts, False),
        "nnsight, which also caches the tokens and skips the layers before a patch": partial(
            with_nnsight, decoder, prompts, True
        ),
        "anchorprobe": partial(with_engine, prompts),
    }
    clocks, seconds, results = {"time": time.perf_counter, "CPU time": time.process_time}, [], []
    for work in list(works.values()) * ROUNDS:
        started = [clock() for clock in clocks.values()]
        results.append(work())
        seconds.append([clock() - start for clock, start in zip(clocks.values(), started, strict=True)])
    if not (error := max(((one - results[-1]).norm(dim=-1) / one.norm(dim=-1)).max() for one in results)) < 1e-4:
        raise SystemExit(f"nnsight disagrees with the engine: relative difference {error:.2g}.")
    medians = torch.tensor(seconds).unflatten(0, (ROUNDS, -1)).median(0).values
    return [
        {"method": name, "CPU ms per patch": f"{1000 * own[1] / results[0].shape[:2].numel():.1f}"}
        | {f"{clock} over ours": f"{ratio:.2f}" for clock, ratio in zip(clocks, own / medians[-1], strict=True)}
        for name, own in zip(works, medians, strict=True)
    ]


if __name__ == "__main__":
    print_table("heads", measure())
