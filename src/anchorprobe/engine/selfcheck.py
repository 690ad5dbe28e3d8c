"""A test of the engine on the user's own model, which takes a few short passes and chooses the backend."""

import logging
from collections.abc import Container, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.engine.activation_cache import to_host
from anchorprobe.engine.model.architecture import Architecture, inspect_model
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.hooks import drop_hooks
from anchorprobe.engine.model.isolation import isolated
from anchorprobe.engine.model.sites import OTHER_BLOCKS, blocks_of, decoder_layers, recording, site_modules, site_width
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.device_memory import is_out_of_memory
from anchorprobe.runtime.progress import aside

log = logging.getLogger(__name__)

TOKENS, CUT, READ, FARTHEST = 16, [5, 6, 9], list(range(10, 16)), 40_000


class Checkable(Protocol):
    """What the check uses of an engine."""

    model: PreTrainedModel
    architecture: Architecture

    @property
    def hooked(self) -> str: ...

    @property
    def is_plain(self) -> bool: ...

    def read(self, traces: Sequence[Trace], sites: Sequence[str]) -> dict[str, Tensor]: ...


def choose_backend(engine: Checkable) -> Architecture:
    """The model's architecture, with the first backend on which it passes `check_engine` and the sites that hold."""
    found = inspect_model(engine.model)
    if engine.hooked:  # so the tree goes unchecked, also once the hook is gone
        found = replace(found, why_plain=found.why_plain or f"there is a hook on {engine.hooked}", counts_columns=True)
    engine.architecture = found
    try:
        check_engine(engine)
    except (AnchorprobeError, RuntimeError, TypeError, ValueError, IndexError) as error:  # as from an unknown layer
        if engine.hooked and isinstance(error, IndexError):
            raise AnchorprobeError(
                f"The hook on {engine.hooked} fails on the self-check's {TOKENS} tokens: {error}. Set it once the "
                "engine is made, or use an Edit."
            ) from error
        if engine.is_plain or (isinstance(error, RuntimeError) and (is_out_of_memory(error) or "CUDA" in str(error))):
            raise
        engine.architecture = found = replace(
            found, why_plain="the token tree fails the self-check on it", counts_columns=True
        )
        check_engine(engine)
        log.warning("Warning: this model runs on the slower plain backend. On the token tree: %s", error)
    if found.why_plain and not found.counts_columns:
        found = replace(found, counts_columns=_padding_shows(engine.model))
    return replace(found, missing_sites={**found.missing_sites, **_misleading_sites(engine.model, found.missing_sites)})


@aside()
@torch.no_grad()
def check_engine(engine: Checkable) -> None:
    """Raise an `AnchorprobeError` unless knockouts work on the engine's model and backend.

    With no cut, the engine must equal the model's own pass at each block and layer, also at far positions and beside
    other sequences. With one, it must equal an attention mask, and the cut tokens must have no effect on later ones.
    """
    model, architecture = engine.model, engine.architecture
    sites = [site for site in ("attn", "mlp", "resid") if site not in architecture.missing_sites]
    ids = _tokens(model)
    changed = [ids[i - 1] if i in CUT else token for i, token in enumerate(ids)]

    def read(*traces: Trace) -> tuple[Tensor, ...]:
        return torch.cat(list(engine.read(traces, sites).values())).unbind(1)

    # The uncut trace brings the cut tokens into the same pass, as it does in a study.
    knocked, clean = read(Trace(ids, READ, CUT), Trace(ids, READ))
    leaked = read(Trace(changed, READ, CUT), Trace(changed, READ))[0]
    neighbours = [Trace([min(ids) - 1, *ids[::-1], *ids], range(27, 33))]
    checks = [
        ("an empty knockout changes its activations", clean, _native(model, sites)),
        ("changing a cut token still reaches later tokens", leaked, knocked),
        (
            "the knockout differs from masking the same tokens",
            knocked,
            _native(model, sites, CUT, architecture.is_hybrid),
        ),
    ]
    far = min(getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0, FARTHEST) - TOKENS
    if far > 0 and not engine.is_plain:  # where the tokens before are cut, the tree does not compute them
        neighbours.append(Trace([0] * far + ids, [far + at for at in READ], range(far)))
    beside, *others = read(Trace(ids, READ), *neighbours)
    checks.append(("a sample changes beside longer ones", beside, clean))
    checks += [("it differs at far positions", one, _native(model, sites, first=far)) for one in others[1:]]
    for failure, found, expected in checks:
        if not (error := _error(found, expected)) <= _tolerance(model):
            raise AnchorprobeError(
                f"{type(model).__name__} fails the knockout check: {failure} (relative error {error:.2g} in "
                f"{model.dtype}). It seems to pass information by other means than plain attention. Use "
                "another model or, if rounding may be the cause, set models.NAME.dtype to float32."
            )


def _tokens(model: PreTrainedModel) -> list[int]:
    """The first few thousand tokens of a vocabulary are common, and so well trained."""
    common = min(model.get_input_embeddings().num_embeddings, 3000)
    return [common // 3 + common * step // 25 for step in range(TOKENS)]


def _native(model: PreTrainedModel, sites: list[str], cut: Any = (), leave_out: bool = False, first: int = 0) -> Tensor:
    """[sites · layers, READ, width] from the model's own pass, where the `cut` tokens are masked or left out."""
    kept = [at for at in range(TOKENS) if not (leave_out and at in cut)]
    ids, device = _tokens(model), input_device(model)
    rows = {"input_ids": [ids[at] for at in kept], "position_ids": [first + at for at in kept]}
    rows["attention_mask"] = [int(at not in cut) for at in kept]
    read = torch.tensor(list(map(kept.index, READ)), device=device)
    with isolated(model, "eager") as own, recording(own, sites, read) as recorded:
        own.base_model(**{name: torch.tensor([row], device=device) for name, row in rows.items()}, use_cache=False)
    return torch.cat(list(to_host(recorded).values()))


@torch.no_grad()
def _padding_shows(model: PreTrainedModel) -> bool:
    """Whether a short sequence changes with much padding on its left, as when a recurrent layer ignores the mask."""
    ids, short = torch.tensor([_tokens(model)] * 2, device=input_device(model)), 4
    mask, found = torch.ones_like(ids), []
    mask[0, :-short] = 0
    with isolated(model, "eager") as own:
        for first in (0, TOKENS - short):
            seen = mask[:, first:]
            given = {"attention_mask": seen, "position_ids": (seen.cumsum(1) - 1).clamp(min=0), "use_cache": False}
            found.append(own.base_model(input_ids=ids[:, first:], **given)[0][0, -short:])
    return not _error(*found) <= _tolerance(model)


@torch.no_grad()
def _misleading_sites(model: PreTrainedModel, missing: Container[str]) -> dict[str, str]:
    """Those that are not `missing` and fail in one pass, each with the cause.

    Once its blocks give zero, a layer must leave the residual stream as it is, but for a factor. And the heads must go
    through the module of the output projection.
    """
    summed, heads = "attn" not in missing and "mlp" not in missing, [] if "heads" in missing else ["heads"]
    if not (summed or heads):
        return {}

    def silence(module: Any, inputs: Any, output: Any) -> Any:
        return (output[0] * 0, *output[1:]) if isinstance(output, tuple) else output * 0

    ids = torch.tensor([_tokens(model)], device=input_device(model))
    with isolated(model, "eager") as own, ExitStack() as hooks:
        layers, entered = decoder_layers(own), list[Tensor]()
        if own is not model:  # what the user's hooks add is no part of the model
            drop_hooks(own)
        sites = ("attn", "mlp") if summed else ()
        blocks = [module for site in sites for modules in site_modules(own, site) for module in modules]
        blocks += [block for layer in layers for name, block in blocks_of(layer).items() if name in OTHER_BLOCKS]
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(silence))
        for layer in layers:
            keep = lambda _, given, named: entered.append([*given, named.get("hidden_states")][0][0].clone())  # noqa: E731
            hooks.enter_context(layer.register_forward_pre_hook(keep, with_kwargs=True))
        with recording(own, ["resid", *heads], torch.arange(TOKENS, device=ids.device)) as recorded:
            own.base_model(input_ids=ids, use_cache=False)
    before, after = to_host({"before": entered, "after": recorded["resid"]}).values()
    directions = (torch.nn.functional.normalize(one.float(), dim=-1) for one in (before, after))
    name, causes = type(model).__name__, {}
    if summed and not _error(*directions) <= _tolerance(model):
        causes["attn"] = causes["mlp"] = (
            f"The attention and MLP blocks of {name} are not all that its layers add to the residual stream, so their "
            "outputs would mislead. Probe the site resid instead."
        )
    if heads and [one.shape for one in recorded["heads"]] != [(TOKENS, site_width(model, "heads"))] * len(layers):
        causes["heads"] = (
            f"The heads of {name} bypass the module of its output projection. Use another site than heads."
        )
    return causes


def _error(found: Tensor, expected: Tensor) -> float:
    """The worst layer's median over the tokens, which ignores a rare change of expert."""
    errors = (found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1).clamp(min=1e-20)
    return errors.median(dim=-1).values.max().item()


def _tolerance(model: PreTrainedModel) -> float:
    """Half precision rounds differently in each kernel, and so do quantised layers."""
    return 1e-3 if model.dtype == torch.float32 and not getattr(model, "is_quantized", False) else 0.1
