"""Gives each call of the engine a model of its own, which shares its weights with the user's.

The engine sets hooks and another attention function. On the user's model, those would also act on whatever other
threads run through it, such as the user's own `generate`.
"""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from types import MethodType
from typing import Any

from torch import nn
from transformers import PretrainedConfig, PreTrainedModel

from anchorprobe.engine.model.arithmetic import plain_arithmetic

_FORWARDS = ("forward", "_old_forward")  # accelerate wraps the first, and keeps the inner one as the second
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_in_place = threading.RLock()
running_model: ContextVar[PreTrainedModel] = ContextVar("running_model")  # set within `isolated`


class _NotCopyableError(Exception):
    """A `forward` was replaced by a function that would go on calling the original's layers."""


@contextmanager
def isolated(model: PreTrainedModel, attention: str) -> Iterator[PreTrainedModel]:
    """Yield the model to run, with plain arithmetic and the `attention` implementation, such as "eager".

    It has the user's hooks, and is not compiled. A model that cannot be copied is itself changed until the block ends,
    for one thread at a time.
    """
    with plain_arithmetic(model), ExitStack() as undo:
        try:
            own = _Copier().module(model)
            own.set_attn_implementation(attention)
        except _NotCopyableError:
            own = model
            undo.enter_context(_in_place)
            undo.enter_context(using_attention(model, attention))
        undo.callback(running_model.reset, running_model.set(own))
        yield own


@contextmanager
def using_attention(model: PreTrainedModel, implementation: str) -> Iterator[None]:
    """Within the block, `model` itself uses the attention `implementation`. Then its own is back."""
    before = model.config._attn_implementation
    model.set_attn_implementation(implementation)
    try:
        yield
    finally:
        model.set_attn_implementation(before)


def uncompiled(module: Any) -> Any:
    """The module that `torch.compile` has wrapped, or the module itself."""
    return module._modules.get("_orig_mod", module)


def is_compiled(model: nn.Module) -> bool:
    """Whether any part runs under `torch.compile`, which `generate` may have arranged by itself."""
    return "_compiled_call" in vars(model) or any(
        uncompiled(module) is not module
        or module._compiled_call_impl is not None
        or any(hasattr(vars(module).get(name), "_torchdynamo_orig_callable") for name in _FORWARDS)
        for module in model.modules()
    )


def _as_of(original: nn.Module, hook: Callable[..., Any], _: nn.Module, *arguments: Any) -> Any:
    """Call a user's hook with the module that it was set on, by which it may file what it is given."""
    return hook(original, *arguments)


class _Copier:
    """Copies modules with their configs and their tables of hooks, and no tensor."""

    def __init__(self) -> None:
        self._modules: dict[int, Any] = {}
        self._configs: dict[int, Any] = {}

    def module(self, module: Any) -> Any:
        module = uncompiled(module)
        if id(module) not in self._modules:
            own = self._modules[id(module)] = object.__new__(type(module))
            state = vars(module).copy()
            state.pop("_compiled_call_impl", None)
            for name, value in state.items():
                if name in _HOOKS:
                    state[name] = OrderedDict(
                        (key, partial(_as_of, module, hook)) for key, hook in value.copy().items()
                    )
                elif isinstance(value, dict | set):
                    state[name] = value.copy()
                elif isinstance(value, PretrainedConfig):
                    state[name] = copy.deepcopy(value, self._configs)
                elif name in _FORWARDS:
                    state[name] = self._forward(value, is_leaf=not module._modules)
            children = state["_modules"].items()
            state["_modules"] = {name: None if one is None else self.module(one) for name, one in children}
            vars(own).update(state)
        return self._modules[id(module)]

    def _forward(self, function: Any, is_leaf: bool) -> Any:
        if isinstance(function, MethodType) and isinstance(function.__self__, nn.Module):
            return MethodType(function.__func__, self.module(function.__self__))
        if isinstance(function, partial) and function.args and isinstance(function.args[0], nn.Module):
            return partial(function.func, self.module(function.args[0]), *function.args[1:], **function.keywords)
        if hasattr(function, "_torchdynamo_orig_callable"):
            return self._forward(function._torchdynamo_orig_callable, is_leaf)
        if not is_leaf:
            raise _NotCopyableError
        return function
