"""What a detector method is given about some answers. It holds no gold answer and no label."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anchorprobe.detectors.ground import Views, thinned
from anchorprobe.errors import AnchorprobeError
from anchorprobe.probes.crossfit import apply
from anchorprobe.runtime.fitting import layer_chunks
from anchorprobe.spans.positions import POSITIONS

if TYPE_CHECKING:
    from anchorprobe.engine.core import Engine

KNOCKOUT = "knockout"  # the view with E_Q cut; every other one is SITE.POSITION
COLUMNS = ["question", "response", "exact_answer", "input_ids", "prompt_length", "question_tokens", "answer_tokens"]
COLUMNS += ["context", "context_tokens"]


@dataclass(frozen=True)
class Inputs:
    """Some answers, in the same form whether a method is being trained or scores new ones."""

    samples: pd.DataFrame  # a row per answer, with COLUMNS
    site: str  # the plain probe's site, token and layer
    token: str
    layer: int
    layers: int
    sites: Sequence[str]  # all that have views
    main: Tensor  # [rows, width]: the activations that the plain probe reads
    confidence: Tensor  # [rows, 12]: the model's confidence in its tokens; see `confidence`
    read_view: Callable[[str, slice], Tensor]
    load_engine: Callable[[], "Engine"]
    needs: Collection[str] = ()
    ratings: Sequence[Tensor] = ()  # each row's, which `confidence` sums up

    @property
    def views(self) -> list[str]:
        """The names of the untouched views: each site at each of POSITIONS, as in mlp.final."""
        return [f"{site}.{position}" for site in self.sites for position in POSITIONS]

    def view(self, name: str, layers: slice = slice(None)) -> Tensor:
        """One of `views`, or "knockout", as [layers, rows, width]. Of a large model, take few layers at a time."""
        return self.stored_view(name, layers).to(torch.float32, copy=True)

    def stored_view(self, name: str, layers: slice) -> Tensor:
        """The same in the precision in which it is stored, and perhaps no copy."""
        if name == KNOCKOUT:
            self._require("knockout")
        elif name not in self.views:
            raise AnchorprobeError(f"There is no view {name!r}. Valid: {', '.join(self.views)}, {KNOCKOUT}.")
        return self.read_view(name, layers)

    def logits(self, readout: Tensor, features: Tensor | None = None) -> Tensor:
        """[rows]: apply a probe [width + 1] to `features` [rows, width], which default to `main`."""
        return apply(readout, self.main if features is None else features)

    @property
    def engine(self) -> "Engine":
        """The language model."""
        self._require("model")
        return self.load_engine()

    def only(self, needs: Collection[str]) -> "Inputs":
        """The inputs as a method with those needs may use them."""
        return replace(self, needs=needs)

    def _require(self, need: str) -> None:
        if need not in self.needs:
            raise AnchorprobeError(f'A method that uses the {need} must say so: add "{need}" to its `needs`.')


def ground_views(inputs: Inputs) -> Views:
    """What tells whether a short answer is familiar, beside its `outline`: the ends of prompt and reply, and wording.

    That is the surprisal of the least likely token outside the exact answer. A model that now and then writes sentences
    itself has activations for them that are familiar, and only this tells another writer's from its own.
    """
    views = {}
    for name, token in {"prompt": "prompt_last", "reply": "final"}.items():
        chunks = layer_chunks(inputs.layers, inputs.main.numel())
        parts = (inputs.stored_view(f"{inputs.site}.{token}", layers).transpose(0, 1) for layers in chunks)
        views[name] = torch.cat(list(map(thinned, parts)), dim=1)
    wording = []
    for sample, rating in zip(inputs.samples.itertuples(), inputs.ratings, strict=True):
        rated = enumerate(rating[:-1, 0].tolist(), len(sample.input_ids) - len(rating) + 1)
        wording.append(max((-log_p for at, log_p in rated if at not in sample.answer_tokens), default=0.0))
    return views | {"wording": torch.tensor(wording)[:, None, None]}


def confidence(ratings: list[Tensor]) -> Tensor:
    """[rows, 12] from each answer's ratings [tokens + 1, 3], of which the last is of what would follow the answer.

    The first three columns are the mean, lowest and highest log-probability of the answer's tokens. The others sum up
    its doubt, and the entropies and margins of the model's distributions.
    """
    log_p, entropy, margin = pad_sequence([rating[:-1] for rating in ratings], True, torch.nan).unbind(2)
    doubt = (1e-3 - log_p.clamp(max=0)).log()  # spreads out the many tokens that are nearly certain

    def lowest(values: Tensor) -> Tensor:
        return values.nan_to_num(torch.inf, torch.inf, -torch.inf).amin(1)

    scores = [
        log_p.nanmean(1),
        lowest(log_p),
        -lowest(-log_p),
        doubt.exp().nansum(1).log(),
        doubt[:, 0],
        doubt.nanmean(1),
    ]
    spread = [entropy[:, 0], entropy.nanmean(1), -lowest(-entropy), torch.stack([rating[-1, 1] for rating in ratings])]
    return torch.stack([*scores, *spread, margin[:, 0].log1p(), lowest(margin).log1p()], dim=1)
