"""The engine's calls, on both backends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import eq

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, Lfm2Config

from anchorprobe import Edit, Engine, Trace
from anchorprobe.engine.every_token import Answer, Reading, read_every_token
from anchorprobe.engine.tree import TokenTree
from anchorprobe.long_answers.features import layers_read
from benchmarks.matrix import plain
from benchmarks.matrix.cell import Cell, close
from benchmarks.matrix.given import BUDGET, Given

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reading(given: Given) -> Iterator[Cell]:
    yield Cell("`Engine(model)`", "self-check", partial(Engine, given.model))
    engine = Engine(given.model)
    for length in (500, 2000, 4000):
        yield _read("`read`, one sequence", f"{length:,} tokens", engine, [_sequence(given, length)])
    for count in (1, 32):
        yield _read("`read`, untouched and cut", f"{count} questions", engine, _with_untouched(given.prompts(count)))
    for count in (1, 32):
        yield _read("`read`, site `heads`", f"{count} questions", engine, _untouched(given.prompts(count)), "heads")
    for count in (1, 4):
        rows = given.answers.drop_duplicates("context")[:count].itertuples()
        parts = [(given.tokens(f"Passage: {row.context}"), given.tokens(f"\nQ: {row.question}\nA:")) for row in rows]
        traces = [Trace([*text, *asked], [len(text) + len(asked) - 1], range(2, len(text))) for text, asked in parts]
        yield _read("`read`, passage cut", f"{count} passages", engine, _with_untouched(traces))
    for count in (1, 8):
        (trace,), layers = _untouched(given.prompts(1)), range(0, engine.layers, engine.layers // count)[:count]
        edited = [replace(trace, edits=[_edit(engine, layer)]) for layer in layers]
        yield replace(_read("`read`, edits", f"{count} layers", engine, [trace, *edited]), flops=0)
    for count in (1, 32):
        traces = _untouched(given.prompts(count))
        ours, flops = partial(engine.logits, traces), necessary_flops(engine, traces, count)
        yield Cell("`logits`", f"{count} questions", ours, partial(_logits, engine, traces), flops=flops)


def every_token(given: Given) -> Iterator[Cell]:
    """What the rule `read_tokens` and a token detector spend their time on."""
    engine = Engine(given.model)
    for count in (1, 12):
        rows = given.answers[:count].itertuples()
        texts = [(f"Passage: {row.context}\nQ: {row.question}\nA:", f" {row.response}") for row in rows]
        yield _every_token("`read_tokens`, passages", f"{count} answers", given, engine, texts, by_prompt=True)
    for count in (1, 32):
        rows = given.questions[:count].itertuples()
        texts = [(f"Q: {row.question}\nA:", f" As far as I know, the answer is {row.gold[0]}.") for row in rows]
        yield _every_token("`read_tokens`, sentences", f"{count} answers", given, engine, texts, by_prompt=False)


def generating(given: Given) -> Iterator[Cell]:
    engine = Engine(given.model)
    for count in (1, 32):
        yield _generate("`generate`", engine, _untouched(given.prompts(count)), given.ends)
    chat = Engine(AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32"))
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    for count in (1, 8):
        prompts = _untouched(given.prompts(count, tokenizer))
        yield _generate("`generate`, chat", chat, prompts, [tokenizer.eos_token_id])


def plain_backend(given: Given) -> Iterator[Cell]:
    """The run's model, made to take the plain backend, and a random hybrid."""
    engine = Engine(given.model)
    engine.architecture = replace(engine.architecture, why_plain="it is being measured")
    for count in (1, 16):
        yield _read("plain backend: `read`", f"{count} questions", engine, _with_untouched(given.prompts(count)))
    yield _read("plain backend: `read`", "1,000 tokens", engine, [_sequence(given, 1000)])
    for count in (1, 8):
        yield _generate("plain backend: `generate`, cut", engine, given.prompts(count), given.ends)
    torch.manual_seed(0)
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 8, "num_hidden_layers": 12}
    config = Lfm2Config(
        vocab_size=len(given.run.tokenizer), layer_types=["conv", "conv", "full_attention"] * 4, **sizes
    )
    hybrid = Engine(AutoModelForCausalLM.from_config(config).eval())
    for count in (1, 8):
        edited = [replace(one, cut=(), edits=[_edit(hybrid, 6)]) for one in given.prompts(count)]
        yield _generate("hybrid: `generate`, edit", hybrid, edited, [])


def necessary_flops(engine: Engine, traces: Sequence[Trace], logits: int = 0) -> float:
    """The matrix products, once for each token that differs from all others in what it can see.

    Of a token that is not read, the last layer is left out.
    """
    tree, keys = TokenTree(), list[int]()
    read = {node for trace in traces for node in tree.add(trace)}
    for parent in tree.parents:
        keys.append(1 + (keys[parent] if parent >= 0 else 0))
    weights = sum(matrix.numel() for matrix in engine.model.model.layers[0].parameters() if matrix.dim() == 2)
    each = [2 * weights + 4 * engine.width * seen for seen in keys]
    head = 2 * engine.model.lm_head.weight.numel() * logits
    return (engine.layers - 1) * sum(each) + sum(each[node] for node in read) + head


def _read(call: str, size: str, engine: Engine, traces: list[Trace], site: str = "mlp") -> Cell:
    return Cell(
        call,
        size,
        lambda: engine.read(traces, [site])[site],
        lambda: torch.stack(plain.read(engine.model, traces, site), dim=1),
        flops=necessary_flops(engine, traces),
    )


def _logits(engine: Engine, traces: list[Trace]) -> Tensor:
    return engine.model.lm_head(torch.stack(plain.last_states(engine.model, traces)))


def _generate(call: str, engine: Engine, traces: list[Trace], ends: list[int]) -> Cell:
    ours = partial(engine.generate, traces, BUDGET, lambda new, ends=frozenset(ends): new[-1] in ends)
    return Cell(call, f"{len(traces)} questions", ours, partial(plain.generate, engine.model, traces, BUDGET, ends), eq)


def _every_token(
    call: str, size: str, given: Given, engine: Engine, texts: list[tuple[str, str]], by_prompt: bool
) -> Cell:
    """`by_prompt` has the plain way take each prompt's answers together, so that it caches the prompt."""
    pairs = [(given.tokens(prompt), given.tokens(answer)) for prompt, answer in texts]
    answers, layers = [Answer([*prompt, *own], len(prompt)) for prompt, own in pairs], layers_read(engine.layers)
    traces, groups = [Trace(ids, range(length - 1, len(ids))) for ids, length, _ in answers], dict[str, list[Trace]]()
    for (prompt, _), trace in zip(texts, traces, strict=True):
        groups.setdefault(prompt * by_prompt, []).append(trace)

    def agree(ours: list[Reading], theirs: list[tuple[Tensor, Tensor]]) -> bool:
        both = zip(ours, theirs, strict=True)
        return all(
            close(own.hidden, hidden) and own.ratings.allclose(rated, atol=1e-2) for own, (hidden, rated) in both
        )

    return Cell(
        call,
        size,
        partial(read_every_token, engine, answers, layers, False),
        lambda: [one for group in groups.values() for one in plain.rated(engine.model, group, layers)],
        agree,
        necessary_flops(engine, traces, sum(len(own) for _, own in pairs)),
    )


def _sequence(given: Given, length: int) -> Trace:
    return Trace(given.tokens("\n".join(given.answers.context.unique()[:40]))[:length], [length - 1])


def _edit(engine: Engine, layer: int) -> Edit:
    return Edit("resid", layer, add=torch.linspace(-1, 1, engine.width))


def _untouched(traces: list[Trace]) -> list[Trace]:
    return [replace(trace, cut=()) for trace in traces]


def _with_untouched(traces: list[Trace]) -> list[Trace]:
    return _untouched(traces) + traces
