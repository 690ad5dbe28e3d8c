"""Takes the steps of scikit-learn's default `LogisticRegression`, for many layers and sets of labels at once.

That solver is L-BFGS, and on raw activations it often stops before the optimum. So to give its result, one must follow
its path: the same start, memory, line search and rules for stopping. L-BFGS needs only inner products, and all its
vectors are sums of the rows. So where rows are fewer than features, all fits of a layer share the rows' Gram matrix.

A vector here is [layers, fits, 2, size]: its coefficients, the last of which is the bias, and then their product with
the Gram matrix. Without a Gram matrix, both are the weights themselves.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from anchorprobe.probes.line_search import line_search
from anchorprobe.runtime.fitting import gram_of

# scikit-learn's settings, and scipy's memory.
STEPS, MEMORY, GRADIENT_TOLERANCE, LOSS_TOLERANCE = 100, 10, 1e-4, 64 * 2.0**-52


class _Space:
    """The rows of some layers. They are centred, and their mean is one more row, so that float32 keeps their detail."""

    def __init__(self, features: Tensor) -> None:
        mean = features.mean(1, keepdim=True)
        self.rows = torch.cat([features, mean], dim=1)
        self.rows[:, :-1] -= mean
        self.gram = gram_of(self.rows) if self.rows.shape[1] < self.rows.shape[2] else None

    def combine(self, errors: Tensor) -> Tensor:
        """The vector that is the sum of the raw rows, each with a bias of 1, times `errors` [layers, fits, rows]."""
        total = errors.sum(-1, keepdim=True)
        shares = torch.cat([errors, total], dim=-1)
        product = (shares.float() @ (self.rows if self.gram is None else self.gram)).double()
        halves = (product if self.gram is None else shares, product)
        return torch.stack([torch.cat([half, total], dim=-1) for half in halves], dim=2)

    def logits(self, vector: Tensor) -> Tensor:
        """[layers, fits, rows]."""
        image = vector[:, :, 1, :-1]
        image = (image.float() @ self.rows.mT).double() if self.gram is None else image
        return image[..., :-1] + image[..., -1:] + vector[:, :, 0, -1:]

    def weights(self, vector: Tensor) -> Tensor:
        """[layers, fits, width + 1], with the bias last."""
        own = vector[:, :, 0].float()
        return own if self.gram is None else torch.cat([own[..., :-1] @ self.rows, own[..., -1:]], dim=-1)


class _History:
    """The last MEMORY steps and changes of the gradient, and the inverse curvature that they imply.

    That is the compact form of Byrd, Nocedal and Schnabel (1994), which needs a few large products and no loop.
    """

    def __init__(self, like: Tensor) -> None:
        self._pairs = like.new_zeros(*like.shape[:2], 2 * MEMORY, *like.shape[2:])  # the steps, then the changes
        self._earlier = torch.eye(MEMORY, dtype=like.dtype).repeat(*like.shape[:2], 1, 1)  # step i · change j, if i ≤ j
        self._changes = torch.zeros_like(self._earlier)  # change i · change j
        self._scale = like.new_ones(*like.shape[:2], 1, 1)

    def add(self, number: int, step: Tensor, change: Tensor) -> None:
        slot = number % MEMORY
        self._pairs[:, :, slot], self._pairs[:, :, MEMORY + slot] = step, change
        with_steps, with_changes = self._products(change)[..., 0].chunk(2, dim=2)
        self._earlier[:, :, slot] = 0
        self._earlier[..., slot] = with_steps
        self._changes[:, :, slot] = self._changes[..., slot] = with_changes
        moved = (with_steps[..., slot] > 0) & (with_changes[..., slot] > 0)  # a fit that has ended takes no step
        self._earlier[:, :, slot, slot] = with_steps[..., slot].where(moved, 1)
        self._scale = (with_steps[..., slot] / with_changes[..., slot]).where(moved, 1)[..., None, None]

    def descent(self, gradient: Tensor) -> Tensor:
        with_steps, with_changes = self._products(gradient).chunk(2, dim=2)
        inverse = torch.linalg.inv_ex(self._earlier).inverse
        inner = inverse @ with_steps
        own = self._earlier.diagonal(dim1=2, dim2=3)[..., None] * inner
        shares = torch.cat(
            [inverse.mT @ (own + self._scale * (self._changes @ inner - with_changes)), -self._scale * inner], 2
        )
        return -(self._scale * gradient + (shares.mT @ self._pairs.flatten(3)).view_as(gradient))

    def _products(self, vector: Tensor) -> Tensor:
        return self._pairs[:, :, :, 0] @ vector[:, :, 1, :, None]


def fit_plain(features: Tensor, labels: Tensor, row_weights: Tensor) -> Tensor:
    """From features [layers, rows, width], labels and row weights [fits, rows], the weights [layers, fits, width + 1].

    The last weight is the bias. A row's weight may be zero, which leaves it out of that fit.
    """
    space, targets = _Space(features), labels.double()
    penalty = 1 / row_weights.double().sum(-1, keepdim=True)
    shares = row_weights * penalty

    def loss_and_errors(logits: Tensor) -> tuple[Tensor, Tensor]:
        return ((softplus(logits) - targets * logits) * shares).sum(-1), (logits.sigmoid() - targets) * shares

    logits = targets.new_zeros(len(features), *labels.shape)
    loss, errors = loss_and_errors(logits)
    gradient = space.combine(errors)
    solution, history = torch.zeros_like(gradient), _History(gradient)
    active = ~_is_flat(space, gradient, torch.ones_like(loss, dtype=torch.bool))
    for number in range(STEPS):
        if not active.any():
            break
        direction = history.descent(gradient).where(active[..., None, None], 0)
        change, pull = space.logits(direction), penalty[..., None] * _without_bias(direction)
        terms = (
            _dot(solution, penalty[..., None] * _without_bias(solution)),
            _dot(solution, pull),
            _dot(direction, pull),
        )

        def along(
            length: Tensor, start: Tensor = logits, change: Tensor = change, terms: tuple[Tensor, ...] = terms
        ) -> tuple[Tensor, Tensor]:
            value, errors = loss_and_errors(torch.addcmul(start, length[..., None], change))
            slope = terms[1] + length * terms[2]
            return value + (terms[0] + length * (terms[1] + slope)) / 2, (errors * change).sum(-1) + slope

        first = torch.ones_like(loss) if number else _dot(direction, direction).rsqrt()
        length, lower = line_search(along, loss, _dot(gradient, direction), first, active)
        step = length[..., None, None] * direction
        solution, logits = solution + step, torch.addcmul(logits, length[..., None], change)
        new = space.combine(loss_and_errors(logits)[1]) + penalty[..., None] * _without_bias(solution)
        history.add(number, step, new - gradient)
        active &= loss - lower > LOSS_TOLERANCE * loss.clamp(min=1)
        active &= ~_is_flat(space, new, active)
        gradient, loss = new, lower
    return space.weights(solution)


def _is_flat(space: _Space, gradient: Tensor, among: Tensor) -> Tensor:
    """Whether no weight's slope is above the tolerance. Most often the gradient's length already rules that out."""
    possible = among & (_dot(gradient, gradient) <= (space.rows.shape[2] + 1) * GRADIENT_TOLERANCE**2)
    return possible & (space.weights(gradient).abs().amax(-1) <= GRADIENT_TOLERANCE) if possible.any() else possible


def _dot(one: Tensor, other: Tensor) -> Tensor:
    return (one[:, :, 0] * other[:, :, 1]).sum(-1)


def _without_bias(vector: Tensor) -> Tensor:
    return pad(vector[..., :-1], (0, 1))
