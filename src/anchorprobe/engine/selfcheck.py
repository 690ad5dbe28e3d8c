"""A test of the engine on the user's own model, which takes a few passes over 16 tokens."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.isolation import isolated
from anchorprobe.engine.model.sites import recording
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.progress import aside

if TYPE_CHECKING:
    from anchorprobe.engine.core import Engine


@aside()
@torch.no_grad()
def check_engine(engine: "Engine") -> None:
    """Raise an `AnchorprobeError` unless knockouts work on the engine's model.

    With no cut, the engine must equal the model's eager attention. With one, it must equal an attention mask, and the
    cut tokens must have no effect on later ones. This fails where layers mix tokens by other means than attention.
    """
    model, device = engine.model, input_device(engine.model)
    # The first few thousand tokens of a vocabulary are common, and so well trained.
    common = min(model.get_input_embeddings().num_embeddings, 3000)
    ids = [common // 3 + common * step // 25 for step in range(16)]
    cut, read = [5, 6, 9], list(range(10, 16))
    changed = [ids[i - 1] if i in cut else token for i, token in enumerate(ids)]

    def native(hidden: list[int]) -> Tensor:
        mask = torch.ones(1, len(ids), dtype=torch.long, device=device)
        mask[0, hidden] = 0
        with isolated(model, "eager") as own, recording(own, ["resid"], torch.tensor(read)) as recorded:
            own.base_model(
                input_ids=torch.tensor([ids], device=device),
                position_ids=torch.arange(len(ids), device=device)[None],
                attention_mask=mask,
                use_cache=False,
            )
        return torch.stack([layer.cpu() for layer in recorded["resid"]])

    def packed(tokens: list[int]) -> tuple[Tensor, ...]:
        # The uncut trace brings the cut tokens into the same pass, as it does in a study.
        return engine.read([Trace(tokens, read, cut), Trace(tokens, read)], ["resid"])["resid"].unbind(1)

    knocked, clean = packed(ids)
    # Half precision rounds differently in each kernel; the median ignores a rare change of expert.
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    for failure, found, expected in [
        ("an empty knockout changes its activations", clean, native([])),
        ("changing a cut token still reaches later tokens", packed(changed)[0], knocked),
        ("the knockout differs from masking the same tokens", knocked, native(cut)),
    ]:
        errors = (found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)
        error = errors.median(dim=-1).values.max().item()
        if not error <= tolerance:
            raise AnchorprobeError(
                f"{type(model).__name__} fails the knockout check: {failure} (relative error {error:.2g} in "
                f"{model.dtype}). It seems to pass information by other means than plain attention. Use "
                "another model or, if rounding may be the cause, set models.NAME.dtype to float32."
            )
