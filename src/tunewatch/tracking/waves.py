"""Plan a wave: the pairs that are built at once on a GPU, and the lanes that they come from."""

from collections import Counter
from collections.abc import Sequence

from tunewatch.runners.pair_timer import Order
from tunewatch.tracking.imports import ImportUse


class Wave:
    """The `orders` so far, in so many `lanes` and within the `room` of the GPU's memory."""

    def __init__(self, lanes: int, room: float) -> None:
        self._lanes, self._room = lanes, room
        self.orders: list[Order] = []

    def fitting(self, memory: float, most: int) -> int:
        """Return how many more pairs of this size fit into a wave of `most` pairs."""
        return max(0, min(most - len(self.orders), int(self._room / memory)))

    def add(self, orders: Sequence[Order], memory: float, use: ImportUse) -> None:
        """Add orders of one case, as far as its imports may give more pairs."""
        for order in orders:
            planned = Counter(each.lane for each in self.orders if each.entry == order.entry)
            if lanes := use.with_more(planned).open_lanes(self._lanes):
                self.orders.append(order._replace(lane=lanes[0]))
                self._room -= memory
