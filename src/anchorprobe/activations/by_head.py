"""The stored site `heads`, with each head in the place of a layer, so that each gets a probe of its own."""

from collections.abc import Iterator

from anchorprobe.activations.store import Activations
from anchorprobe.activations.vectors import Part
from anchorprobe.runtime.storage import StrPath


class ByHead(Activations):
    """Its layer `layer * heads + head` is that head's output, [rows, head size]."""

    def __init__(self, index: StrPath, token: str, ids: list[str], heads: int) -> None:
        super().__init__(index, "heads", token, ids)
        self._heads, self.layers = heads, self.layers * heads

    def parts(self, condition: str, layers: slice) -> Iterator[Part]:
        start, stop, step = layers.indices(self.layers)
        first, skipped = divmod(start, self._heads)
        for part in super().parts(condition, slice(first, -(-stop // self._heads))):
            by_head = part.block.unflatten(2, (self._heads, -1)).transpose(1, 2).flatten(0, 1)
            yield part._replace(block=by_head[skipped : skipped + stop - start : step])
