"""The shape of a session's log, worked out from its jumps alone."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping


def shortened(jump_at: Callable[[int], tuple[int, str] | None], target: int, *, through_rewinds: bool) -> int:
    """Skip jumps that lead straight to other jumps, so that going to and fro never lengthens a branch.

    A rewind also settles open calls, so only another rewind may stand in for it.
    """
    while (jump := jump_at(target)) and jump[0] < target and (through_rewinds or jump[1] != "rewind"):
        target = jump[0]
    return target


class Tree:
    """`jumps` maps each jump's entry number to its target and reason, oldest first."""

    def __init__(self, jumps: Mapping[int, tuple[int, str]], head: int, base: int) -> None:
        self._jumps, self._head, self._base = jumps, head, base
        self._numbers = list(jumps)

    def shortened(self, target: int, *, through_rewinds: bool) -> int:
        return shortened(self._jumps.get, target, through_rewinds=through_rewinds)

    def stretches(self, tip: int) -> Iterator[tuple[int, int]]:
        """The first and last entry of each part of the branch that ends at `tip`, newest first."""
        while tip > 0:
            index = bisect_right(self._numbers, tip)
            first = self._numbers[index - 1] if index else 1
            yield first, tip
            tip = min(self._jumps[first][0], first - 1) if index else 0

    def leads_to(self, number: int, tip: int) -> bool:
        """Whether entry `number` is on the branch that ends at `tip`."""
        while number <= tip:
            index = bisect_right(self._numbers, tip)
            if index == 0 or self._numbers[index - 1] <= number:
                return True
            tip = self._jumps[self._numbers[index - 1]][0]
        return False

    def tips(self) -> list[int]:
        """The last entry of each branch that this session left, and that nothing continues. Newest first."""
        ends = [number - 1 for number in self._numbers] + [self._head]
        continued = {
            self.shortened(self._jumps[start][0], through_rewinds=True)
            for start, end in zip(self._numbers, ends[1:], strict=True)
            if end > start
        }
        continued.add(self.shortened(self._head, through_rewinds=True))
        popped = {number - 1 for number, (_, reason) in self._jumps.items() if reason == "pop"}
        return [
            end
            for end in reversed(ends[:-1])
            if end > self._base and end not in self._jumps and end not in continued and end not in popped
        ]

    def tip_after(self, number: int) -> int | None:
        """The tip of the newest abandoned branch that holds entry `number`."""
        return next((tip for tip in self.tips() if self.leads_to(number, tip)), None)

    def with_late_results(self, tip: int) -> int:
        """Where the branch that was left at `tip` ends now."""
        for index, start in enumerate(self._numbers):
            target, reason = self._jumps[start]
            if reason == "late" and start > tip and target == self.shortened(tip, through_rewinds=False):
                tip = self._numbers[index + 1] - 1
        return tip
