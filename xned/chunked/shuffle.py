"""A multi-stage shuffle of rows between tasks, whose graph grows as n log n."""

import operator
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from xned.chunked.graph import MAX_FAN_IN, Graph
from xned.engine.compiling import Integers
from xned.engine.table import Table, concatenate_tables


class Partitions(NamedTuple):
    """Rows for several destinations, in one table because many small arrays would fragment a worker's memory."""

    rows: Table | None
    row_slices: dict[int, slice]

    @classmethod
    def from_indices(cls, rows: Table, indices: Mapping[int, Integers]) -> Partitions:
        """Select the rows at `indices` for each destination. The destinations must ascend."""
        edges = pairwise(accumulate(map(len, indices.values()), initial=0))
        row_slices = {destination: slice(*edge) for destination, edge in zip(indices, edges, strict=True)}
        return cls(rows.take_rows(np.concatenate(list(indices.values()))) if indices else None, row_slices)

    def get_rows(self, destination: int) -> Table | None:
        if self.rows is None or destination not in self.row_slices:
            return None
        return self.rows.map_columns(lambda column: column[..., self.row_slices[destination]])


def _select_destinations(partitions: Partitions, start: int, stop: int) -> Partitions:
    """Return a view of the partitions for the destinations in ``range(start, stop)``."""
    row_slices = {
        destination: row_slice
        for destination, row_slice in partitions.row_slices.items()
        if start <= destination < stop
    }
    if partitions.rows is None or not row_slices:
        return Partitions(None, {})
    first, last = row_slices[min(row_slices)].start, row_slices[max(row_slices)].stop
    rows = partitions.rows.map_columns(lambda column: column[..., first:last])
    return Partitions(
        rows,
        {
            destination: slice(row_slice.start - first, row_slice.stop - first)
            for destination, row_slice in row_slices.items()
        },
    )


def _merge_partitions(*senders: Partitions) -> Partitions:
    parts, row_slices, size = [], {}, 0
    for destination in sorted({destination for partitions in senders for destination in partitions.row_slices}):
        received = [rows for partitions in senders if (rows := partitions.get_rows(destination)) is not None]
        row_slices[destination] = slice(size, size := size + sum(rows.shape[-1] for rows in received))
        parts += received
    return Partitions(concatenate_tables(parts) if parts else None, row_slices)


def add_shuffle(graph: Graph, label: str, senders: Sequence[TaskRef], start: int, stop: int) -> list[TaskRef]:
    """Return one task for each destination in ``range(start, stop)``, which gives its rows from `senders`, or None."""
    count = stop - start
    if count == 1:
        received = graph.add_reduction(f"merge-{label}", _merge_partitions, senders)
        return [graph.add_task(label, operator.methodcaller("get_rows", start), received)]
    fan_out = count if count <= MAX_FAN_IN or len(senders) == 1 else min(MAX_FAN_IN, round(count**0.5))
    results = []
    for low, high in pairwise(start + count * branch // fan_out for branch in range(fan_out + 1)):
        parts = [graph.add_task(f"split-{label}", _select_destinations, sender, low, high) for sender in senders]
        if high - low > 1:
            parts = [
                graph.add_task(f"merge-{label}", _merge_partitions, *parts[i : i + fan_out])
                for i in range(0, len(parts), fan_out)
            ]
        results += add_shuffle(graph, label, parts, low, high)
    return results
