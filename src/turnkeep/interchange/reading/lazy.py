"""An array of a large document, held compressed and parsed one element at a time."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import zstandard

from turnkeep.model.values import from_json

_BLOCK_BYTES = 2**20


class _Blocks:
    def __init__(self, elements: list[msgspec.Raw]) -> None:
        self._starts: list[int] = []
        self._packed: list[bytes] = []
        self._open: tuple[int, list[bytes]] = (-1, [])
        start = size = 0
        for end, element in enumerate(elements, 1):
            size += len(element)
            if size >= _BLOCK_BYTES or end == len(elements):
                block = msgspec.msgpack.encode([memoryview(raw) for raw in elements[start:end]])
                self._starts.append(start)
                # A copy, because the result keeps the room that was set aside for the worst case.
                self._packed.append(bytes(memoryview(zstandard.compress(block, 1))))
                start, size = end, 0

    def text_of(self, index: int) -> bytes:
        number = bisect_right(self._starts, index) - 1
        if self._open[0] != number:
            self._open = number, msgspec.msgpack.decode(zstandard.decompress(self._packed[number]))
        return self._open[1][index - self._starts[number]]


class LazyArray(Sequence[Any]):
    def __init__(self, blocks: _Blocks, indices: range) -> None:
        self._blocks, self._indices = blocks, indices

    @classmethod
    def of(cls, elements: list[msgspec.Raw]) -> Self:
        return cls(_Blocks(elements), range(len(elements)))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyArray(self._blocks, self._indices[index])
        return from_json(self._blocks.text_of(self._indices[index]))
