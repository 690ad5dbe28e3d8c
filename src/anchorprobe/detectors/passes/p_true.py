"""The pass of the method P(True), which asks the model whether its answer is true."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.config.prompt import Example, PromptOptions
from anchorprobe.detectors.shared_pass import PassInputs, SharedPass

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.knockout.run import ExperimentRun

_VERIFY = "Say whether the proposed answer is True or False."
_PROPOSED = "{}\nProposed answer: {}"
# Each question comes with a true and a false answer. Otherwise a small model learns which topics are "True".
_VERIFIED = [
    ("Who wrote the novel Frankenstein?", "Mary Shelley", "True"),
    ("Which planet is closest to the Sun?", "Venus", "False"),
    ("Who painted the Mona Lisa?", "Claude Monet", "False"),
    ("In what year did the Berlin Wall fall?", "1989", "True"),
    ("Which planet is closest to the Sun?", "Mercury", "True"),
    ("Who wrote the novel Frankenstein?", "Jane Austen", "False"),
    ("In what year did the Berlin Wall fall?", "1975", "False"),
    ("Who painted the Mona Lisa?", "Leonardo da Vinci", "True"),
]


def store_p_true(inputs: PassInputs) -> None:
    """Ask the model whether its answer is true, and rate the first tokens of "True" and "False"."""
    from anchorprobe.activations.traces import store_traces
    from anchorprobe.answers.prompts import load_tokenizer, tokenize_prompts
    from anchorprobe.engine.trace import Trace

    samples, session, prompt = inputs.samples, inputs.session(), PromptOptions(**inputs.options["prompt"])
    chat = samples.attrs["style"] == "chat"
    examples = [Example(question=_PROPOSED.format(*pair), answer=verdict) for *pair, verdict in _VERIFIED]
    changes: dict[str, object] = {"template": None, "examples": examples, "thinking": False, "max_prompt_tokens": 2**31}
    changes["max_tokens_with_passage"] = None
    changes |= {"style": "chat", "instruction": _VERIFY} if chat else {"style": "few_shot", "system": _VERIFY}
    asked = samples.filter(["id", "context", "history"]).assign(
        question=list(map(_PROPOSED.format, samples.question, samples.response))
    )
    tokenizer, limit = load_tokenizer(session.checkpoint), session.checkpoint.max_positions
    prompts = tokenize_prompts(asked, tokenizer, prompt.model_copy(update=changes), None).prompt_ids
    prompts = [ids[-limit:] if limit else ids for ids in prompts]
    verdicts = [tokenizer(" " * (not chat) + word, add_special_tokens=False).input_ids for word in ("True", "False")]
    # Some tokenizers make the space a token of its own.
    shared = next((i for i, (true, false) in enumerate(zip(*verdicts, strict=False)) if true != false), 0)
    traces = [Trace([*ids, *verdicts[0][:shared]], [len(ids) + shared - 1]) for ids in prompts]
    guesses = [[(trace.read[0], verdict[shared]) for verdict in verdicts] for trace in traces]
    store_traces(session, traces, list(samples.id), [], [], inputs.shards, guesses)


def stored_verdicts(run: ExperimentRun) -> Tensor:
    """[test rows, 2]: the log-probabilities of "True" and of "False"."""
    import torch

    from anchorprobe.activations.store import Activations

    return torch.stack(Activations(run.paths.file(PASS.file), "", "", list(run.test.id)).ratings())[:, :, 0]


PASS = SharedPass(
    name="p_true",
    need="p_true",
    file="p_true/index.json",
    compute=store_p_true,
    options=lambda detectors, prompt, seed: {"prompt": prompt.model_dump(mode="json")},
    test_rows_only=True,
    work=lambda _: 2.5,
    version=2,
)
