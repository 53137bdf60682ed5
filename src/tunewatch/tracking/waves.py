"""Plan a wave: the pairs that are built at once on a GPU, and the lanes that they come from."""

from collections import Counter
from collections.abc import Sequence

from tunewatch.analysis.timings import PAIRS_FOR_SAME
from tunewatch.runners.pairs import Order

# A case gets this many pairs from its second import, and as many as it has from each later one.
# So the five that a change needs span two imports.
_PAIRS_AN_IMPORT = 4


def open_lanes(lanes: int, pairs: int, since_import: Counter[int]) -> list[int]:
    """List the lanes whose imports may give a case another pair, the least used first.

    The case has so many `pairs`, and `since_import` counts those of each lane's present imports.
    """

    def may_go_on(lane: int) -> bool:
        before = pairs - since_import[lane]
        return since_import[lane] < (max(before, _PAIRS_AN_IMPORT) if before else PAIRS_FOR_SAME)

    return list(filter(may_go_on, sorted(range(lanes), key=since_import.__getitem__)))


class Wave:
    """The `orders` so far, in so many `lanes` and within the `room` of the GPU's memory."""

    def __init__(self, lanes: int, room: float) -> None:
        self._lanes, self._room = lanes, room
        self.orders: list[Order] = []

    def fitting(self, memory: float, most: int) -> int:
        """Return how many more pairs of this size fit into a wave of `most` pairs."""
        return max(0, min(most - len(self.orders), int(self._room / memory)))

    def add(
        self, orders: Sequence[Order], memory: float, pairs: int, since_import: Counter[int]
    ) -> None:
        """Add orders of one case, as far as its imports may give more pairs."""
        for order in orders:
            planned = Counter(each.lane for each in self.orders if each.entry == order.entry)
            if lanes := open_lanes(self._lanes, pairs + planned.total(), since_import + planned):
                self.orders.append(order._replace(lane=lanes[0]))
                self._room -= memory
