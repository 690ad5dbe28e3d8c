"""Finds the user's own hooks on a model. They expect a row for each sequence, which the token tree does not have."""

from torch import nn

# Their hooks do the same to every token, or are those of a `Watcher`, which ignores the engine's passes.
_LIBRARIES = ("anchorprobe", "accelerate", "bitsandbytes", "compressed_tensors", "peft", "transformers", "torch")


def user_hook(model: nn.Module) -> str:
    """The name of a module that has such a hook, or else nothing. A hook with `any_layout = True` does not count."""
    for name, module in model.named_modules():
        for hook in (*module._forward_pre_hooks.copy().values(), *module._forward_hooks.copy().values()):
            home = getattr(getattr(hook, "func", hook), "__module__", None) or ""
            if home.partition(".")[0] not in _LIBRARIES and not getattr(hook, "any_layout", False):
                return name or type(model).__name__
    return ""


def drop_hooks(part: nn.Module) -> None:
    """Take all forward hooks off a part of a model that `isolated` has copied."""
    for module in part.modules():
        module._forward_hooks.clear()
        module._forward_pre_hooks.clear()
