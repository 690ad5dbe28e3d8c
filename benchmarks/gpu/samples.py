"""Random token sequences with the lengths of a study's: shared examples, a question, and a short answer."""

import random
from dataclasses import dataclass

from anchorprobe.engine.trace import Flow, Trace

EXAMPLE_TOKENS, QUESTION_TOKENS, ANSWER_TOKENS, KEY_TOKENS = 50, (10, 24), 3, 4


@dataclass(frozen=True)
class Sample:
    ids: list[int]
    key_words: list[int]  # positions in the question
    control: list[int]  # as many others

    @property
    def prompt(self) -> list[int]:
        return self.ids[:-ANSWER_TOKENS]

    @property
    def traces(self) -> list[Trace]:
        """Read at the last token: untouched, with the key words cut, and with the control cut."""
        return [Trace(self.ids, [len(self.ids) - 1], cut) for cut in ([], self.key_words, self.control)]

    @property
    def flow(self) -> Flow:
        """The attention that all later tokens pay to the key words."""
        return Flow(self.ids, len(self.ids) - 1, self.key_words, range(self.key_words[0] + 1, len(self.ids)))


def draw_samples(count: int, vocabulary: int) -> list[Sample]:
    draw = random.Random(0)
    examples = draw.choices(range(vocabulary), k=EXAMPLE_TOKENS)
    samples = []
    for _ in range(count):
        length = draw.randint(*QUESTION_TOKENS)
        cut = draw.sample(range(EXAMPLE_TOKENS, EXAMPLE_TOKENS + length), 2 * KEY_TOKENS)
        ids = examples + draw.choices(range(vocabulary), k=length + ANSWER_TOKENS)
        samples.append(Sample(ids, sorted(cut[:KEY_TOKENS]), sorted(cut[KEY_TOKENS:])))
    return samples
