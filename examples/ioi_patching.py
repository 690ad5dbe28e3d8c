"""Activation patching on GPT-2, for indirect object identification: `python examples/ioi_patching.py`.

"When John and Mary went to the shops, John gave the bag to" goes on with " Mary". With the other name as the giver, it
goes on with " John". Each cell puts one activation of the first run into the second, and says how much of the logit
difference comes back. The prompts and the measure are those of TransformerLens's demo of activation patching.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe import Edit, Engine, Trace

MODEL = "openai-community/gpt2"
STORIES = [  # with the two names, of which the first is the first giver
    ("When John and Mary went to the shops,{} gave the bag to", " John", " Mary"),
    ("When Tom and James went to the park,{} gave the ball to", " James", " Tom"),
    ("When Dan and Sid went to the shops,{} gave an apple to", " Sid", " Dan"),
    ("After Martin and Amy went to the park,{} gave a drink to", " Amy", " Martin"),
]
CASES = [(story, *order) for story, *names in STORIES for order in (names, names[::-1])]  # story, giver, receiver


class Patching:
    """One prompt, and the corrupted one in which the receiver is the giver."""

    def __init__(self, engine: Engine, tokenizer: AutoTokenizer, story: str, giver: str, receiver: str) -> None:
        self.engine, self.names = engine, [tokenizer.encode(name)[0] for name in (receiver, giver)]
        self.ids, self.corrupted = (
            [tokenizer.bos_token_id, *tokenizer.encode(story.format(name))] for name in (giver, receiver)
        )
        self.positions = range(len(self.ids))
        clean = engine.read([Trace(self.ids, self.positions)], ["resid", "attn", "mlp", "heads"])
        self.clean = {site: values[:, 0] for site, values in clean.items()}  # [layers, positions, width]
        # Before the giver, both runs are the same, and a patch changes nothing.
        self.differing = self.positions[next(at for at in self.positions if self.ids[at] != self.corrupted[at]) :]

    def patched(self, site: str, layer: int, positions: Sequence[int], heads: list[int] | None = None) -> Trace:
        """The corrupted run, with the clean one's activations at those positions. Layer -1 is the embedding."""
        if layer < 0:
            ids = [self.ids[at] if at in positions else token for at, token in enumerate(self.corrupted)]
            return Trace(ids, self.positions[-1:])
        places = [at for at in positions if at in self.differing]
        edits = [Edit(site, layer, [at], replace=self.clean[site][layer, at], heads=heads) for at in places]
        return Trace(self.corrupted, self.positions[-1:], edits=edits)

    def sweep(self, matrix: str, layer: int) -> list[Trace]:
        """A row of a matrix: a trace for each head, or for each position."""
        if matrix == "head_out_all_pos":
            return [self.patched("heads", layer, self.positions, [head]) for head in range(self.engine.heads)]
        site, layer = ("resid", layer - 1) if matrix == "resid_pre" else (matrix.removesuffix("_out"), layer)
        return [self.patched(site, layer, [at]) for at in self.positions]

    def differences(self, traces: list[Trace]) -> Tensor:
        """The receiver's logit minus the giver's: in the clean run, in the corrupted one, and in each trace."""
        both = [Trace(ids, self.positions[-1:]) for ids in (self.ids, self.corrupted)]
        receiver, giver = self.engine.logits([*both, *traces])[:, 0, self.names].T
        return receiver - giver


def load() -> list[Patching]:
    engine, tokenizer = Engine(AutoModelForCausalLM.from_pretrained(MODEL)), AutoTokenizer.from_pretrained(MODEL)
    return [Patching(engine, tokenizer, *case) for case in CASES]


def restored(prompts: list[Patching], matrix: str, layers: Sequence[int]) -> Tensor:
    """[layers, positions or heads]: 0 is the corrupted run's mean logit difference, and 1 is the clean run's."""
    each = [one.differences([trace for layer in layers for trace in one.sweep(matrix, layer)]) for one in prompts]
    mean = torch.stack(each).mean(0)
    return ((mean[2:] - mean[1]) / (mean[0] - mean[1])).view(len(layers), -1)


if __name__ == "__main__":
    torch.set_printoptions(precision=2, linewidth=120, sci_mode=False)
    prompts = load()
    for matrix in ("resid_pre", "attn_out", "mlp_out", "head_out_all_pos"):
        print(matrix, restored(prompts, matrix, range(12)), sep="\n", flush=True)
