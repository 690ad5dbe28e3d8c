"""Experiments that change the question: patching in another sample's key words, and leaving it out."""

from collections import defaultdict
from typing import Any

import pandas as pd

from anchorprobe.engine.tree import Trace
from anchorprobe.s2_answers.prompts import load_tokenizer
from anchorprobe.s3_spans.exact_tokens import overlapping
from anchorprobe.s3_spans.samples import probed_position
from anchorprobe.s6_interventions.run import Run, Variant
from anchorprobe.storage import digest, read_table


def patching(run: Run) -> pd.DataFrame:
    """Tokens are swapped one for one, so every position stays. The control swaps as many other tokens, if it can."""
    donors = Donors(run.samples[run.samples.split == "train"], run.settings["seed"])
    variants: list[Variant] = []
    sizes = {}
    for sample in run.test[run.test.correct].itertuples():
        if not (exact := donors.exact_swap(sample)):
            continue
        control = donors.control_swap(sample, len(exact))
        sizes[sample.id] = len(exact), len(control)
        for condition, swap in [("question", exact), ("random", control)]:
            ids = [swap.get(position, token) for position, token in enumerate(sample.input_ids)]
            variants.append((sample.id, condition, Trace(ids, [probed_position(sample, run.token)])))
    table = run.compare(variants)
    swapped = [sizes[row.id][row.condition == "random"] for row in table.itertuples()]
    return table.assign(swapped_tokens=swapped, matched=[len(set(sizes[name])) == 1 for name in table.id])


def answer_only(run: Run) -> pd.DataFrame:
    """The question's tokens are removed, and so is any reasoning, which would restate them."""
    answers = read_table(run.folder / "answers.parquet").set_index("id")
    bos = load_tokenizer(run.session().checkpoint).bos_token_id
    variants: list[Variant] = []
    for sample in run.test.itertuples():
        answer, read = answers.loc[sample.id], probed_position(sample, run.token)
        removed = {at for at, (_, end) in enumerate(answer.answer_offsets, sample.prompt_length) if end < 0}
        if run.settings["answer_only_keeps_prompt"]:
            removed |= set(overlapping(answer.prompt_offsets, [(0, len(sample.question))]))
        else:
            removed |= set(range(int(sample.input_ids[0] == bos), sample.prompt_length))
        kept = [position for position in range(read + 1) if position not in removed or position == read]
        variants.append((sample.id, "answer_only", Trace([sample.input_ids[at] for at in kept], [len(kept) - 1])))
    return run.compare(variants)


class Donors:
    """Training samples that lend their tokens. A swap maps positions to the tokens that differ there."""

    def __init__(self, samples: pd.DataFrame, seed: int) -> None:
        self._seed = seed
        self._all = sorted(samples.itertuples(), key=lambda sample: digest("donor", seed, sample.question))
        self._by_shape = defaultdict(list)
        for sample in self._all:
            self._by_shape[_shape(sample)].append(sample)
        self._others = [sample.input_ids[at] for sample in self._all for at in sample.control_tokens]

    def exact_swap(self, sample: Any) -> dict[int, int]:
        """From a donor whose E_Q has the same shape if there is one, so that the result reads like a question."""
        size = len(sample.question_tokens)
        for pool in (self._by_shape[_shape(sample)], self._all):
            for donor in self._shuffled(pool, sample):
                lent = [donor.input_ids[at] for at in donor.question_tokens]
                pairs = zip(sample.question_tokens, lent, strict=False)
                swap = {int(at): int(token) for at, token in pairs if token != sample.input_ids[at]}
                changes_subject = len(sample.subject_tokens) == 0 or not set(sample.subject_tokens).isdisjoint(swap)
                if len(lent) >= size and swap and changes_subject:
                    return swap
        return {}

    def control_swap(self, sample: Any, size: int) -> dict[int, int]:
        positions = sorted(sample.control_tokens, key=lambda at: digest("swap", self._seed, sample.question, int(at)))
        lent = iter(self._shuffled(self._others, sample))
        swap = {int(at): next((int(t) for t in lent if t != sample.input_ids[at]), None) for at in positions[:size]}
        return {at: token for at, token in swap.items() if token is not None}

    def _shuffled(self, pool: list[Any], sample: Any) -> list[Any]:
        """The pool is in random order already, so it is only begun at a random place."""
        start = int(digest("start", self._seed, sample.question)[:8], 16) % max(1, len(pool))
        return pool[start:] + pool[:start]


def _shape(sample: Any) -> tuple[tuple[bool, bool], ...]:
    """For each token of E_Q: whether it is of the subject, and whether it follows another of E_Q."""
    exact, subject = set(sample.question_tokens), set(sample.subject_tokens)
    return tuple((at in subject, at - 1 in exact) for at in sample.question_tokens)
