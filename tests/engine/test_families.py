"""Every family in the manual's table, against its own forward pass and a literal cut."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
from families import NAMES, family_model
from studies import ROOT
from test_engine import CLOSE, greedy, study_like_traces
from torch.testing import assert_close

from anchorprobe.engine.core import Engine
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.isolation import using_attention
from anchorprobe.engine.model.sites import SITES, decoder_layers, recording
from anchorprobe.engine.trace import Trace


@cache
def engine_of(name):
    return Engine(family_model(name), batch_tokens=90)


def sites_of(engine):
    return [site for site in SITES if site not in engine.architecture.missing_sites]


@torch.no_grad()
def own_pass(model, trace, sites, leave_out):
    """The cut tokens are masked as padding, or left out. Each other token keeps its position."""
    kept = [at for at in range(len(trace.ids)) if not (leave_out and at in trace.cut)]
    read = torch.tensor(list(map(kept.index, trace.read)))
    with using_attention(model, "eager"), recording(model, sites, read) as recorded:
        ids = torch.tensor([[trace.ids[at] for at in kept]])
        mask = torch.tensor([[int(at not in trace.cut) for at in kept]])
        model(ids, attention_mask=mask, position_ids=torch.tensor([kept]), use_cache=False)
    return {site: torch.stack(layers) for site, layers in recorded.items()}


@pytest.mark.parametrize("name", NAMES)
def test_a_family_equals_its_own_pass_and_a_literal_cut(name):
    engine, traces = engine_of(name), study_like_traces(3)
    model, sites, literal = engine.model, sites_of(engine), literal_read
    if engine.architecture.default_cut_only:
        literal = partial(own_pass, leave_out=engine.architecture.is_hybrid)
    else:
        traces += [Trace(one.ids, one.read, one.cut, renormalise=False) for one in traces[1:3]]
        traces += [Trace(one.ids, one.read, one.cut, layers=[1], heads=[0, 3]) for one in traces[1:2]]
    found = engine.read(traces, sites)
    for row, trace in enumerate(traces):
        for site, expected in literal(model, trace, sites).items():
            assert_close(found[site][:, row], expected, **CLOSE, msg=lambda text, at=(row, site): f"{at}: {text}")
    assert (found["resid"][-1, 0] - found["resid"][-1, 1]).abs().max() > 0.01

    prompts = [trace.ids for trace in traces[:9:3]]
    prompts += [prompts[0][::-1], prompts[0][:1] + [7] * 17]  # one as long as another, and one that grows past 20
    assert engine.generate(prompts, 5, lambda _: False) == [greedy(model, prompt, 5) for prompt in prompts]


@pytest.mark.parametrize("name", NAMES)
def test_the_plain_backends_cache_follows_cuts_and_edits(name):
    if (engine := engine_of(name)).backend == "tree":
        pytest.skip("it needs no cache of the model's own")
    ids, edit = list(range(10, 29)), Edit("resid", 1, slice(9, None), add=torch.linspace(-2, 2, engine.width))
    removing = [Trace(ids, [0], [3, 4]), Trace(ids[:12], [0], [0, 11]), Trace(ids[5:], [0], [2], edits=[edit])]
    marked = [Trace(ids[:13], [0], [10, 12], renormalise=False), Trace(ids[3:], [0], [1, 14], layers=[1], heads=[2])]
    for traces in [removing] + [[*marked, removing[0]]] * (not engine.architecture.default_cut_only):
        answers = engine.generate(traces, 4, lambda _: False)
        for step in range(4):
            longer = [
                replace(one, ids=[*one.ids, *answer[:step]], read=[len(one.ids) + step - 1])
                for one, answer in zip(traces, answers, strict=True)
            ]
            assert engine.logits(longer)[:, 0].argmax(-1).tolist() == [answer[step] for answer in answers]


@pytest.mark.parametrize("name", NAMES)
def test_a_familys_logits_are_its_own_and_those_of_the_model_without_its_later_layers(name):
    engine, ids, read = engine_of(name), list(range(10, 22)), [4, 11]
    model, traces = engine.model, [Trace(ids, read), Trace(ids[::-1], read)]
    layers, kept = decoder_layers(model), []

    def leave_out(module, inputs, output):
        kept.append(output[0] if isinstance(output, tuple) else output)
        return (kept[0], *output[1:]) if isinstance(output, tuple) else kept[0]

    with torch.no_grad(), using_attention(model, "eager"):
        whole = model(torch.tensor([ids, ids[::-1]]), use_cache=False).logits[:, read]
        with layers[1].register_forward_hook(leave_out), layers[2].register_forward_hook(leave_out):
            shortened = model(torch.tensor([ids, ids[::-1]]), use_cache=False).logits[:, read]
    assert_close([engine.logits(traces), engine.logits(traces, 1)], [whole, shortened], **CLOSE)
    assert not torch.allclose(whole, shortened, atol=0.01)


def test_the_manual_has_the_table_of_these_families():
    """If it has not, the table is written, and the test fails once."""
    alike = defaultdict(list)
    for name in sorted(NAMES, key=str.lower):
        engine = engine_of(name)
        cuts = "the default one" if engine.architecture.default_cut_only else "all"
        alike[engine.backend, ", ".join(sites_of(engine)), cuts].append(f"{name} (`{engine.model.config.model_type}`)")
    lines = ["| backend | sites | cuts | families, with their `model_type` |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(cells)} | {'; '.join(names)} |" for cells, names in alike.items()]
    page = ROOT / "docs" / "models.md"
    old = page.read_text(encoding="utf-8")
    new = re.sub(r"(?s)(?<=<!-- families -->\n).*?(?=<!-- end -->)", "\n" + "\n".join(lines) + "\n\n", old)
    if new != old:
        page.write_text(new, encoding="utf-8")
    assert new == old and lines[-1] in new, "docs/models.md was out of date. Commit it."
