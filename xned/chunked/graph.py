"""A builder of dask graphs with deterministic keys."""

import collections
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from xned.chunked.aliases import MaybeDelayed, MaybeTask
from xned.engine.threads import reset_error_state
from xned.errors import InputError
from xned.options import set_options

MAX_FAN_IN = 12  # maximum fan-in of a merge and fan-out of a split, which bounds the memory of a task


def check_array_backend() -> None:
    """Raise `InputError` under dask's experimental array backend, which cannot reshape or wrap a task graph."""
    if da.array_expr_enabled():
        raise InputError(
            "dask's setting array.query-planning=True selects an experimental array type that lacks operations which "
            "xned needs. Set it to False before importing dask.array, or load the data and omit chunks=."
        )


def run_task[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` on one thread and without a progress bar, since dask supplies both."""
    with set_options(threads=1, progress=False), reset_error_state():
        return function(*arguments)


class Graph:
    """A set of tasks whose keys derive from `token_inputs`, which must determine every result."""

    def __init__(self, *token_inputs: object) -> None:
        self._token = tokenize(*token_inputs)
        self._tasks: dict[Key, Task | Alias] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._collections: list[da.Array | Delayed] = []
        self._previous_graphs: list[HighLevelGraph] = []
        self._layers: set[str] = set()

    def depend_on(self, *collections: da.Array | Delayed) -> None:
        self._collections += collections

    def convert_argument[T](self, value: MaybeDelayed[T]) -> MaybeTask[T]:
        """Convert a Delayed to a task reference, and return any other value unchanged."""
        if not isinstance(value, Delayed):
            return value
        self.depend_on(value)
        return TaskRef(value.key)

    def add_task(self, label: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = (f"xned-{label}-{self._token}", self._counts[label])
        self._counts[label] += 1
        self._tasks[key] = Task(key, run_task, function, *arguments)
        return TaskRef(key)

    def add_reduction(self, label: str, merge: Callable[..., object], tasks: Sequence[TaskRef]) -> TaskRef:
        """Add a tree reduction of `tasks`, in which each call of `merge` has at most `MAX_FAN_IN` arguments."""
        while len(tasks) > 1:
            tasks = [self.add_task(label, merge, *tasks[i : i + MAX_FAN_IN]) for i in range(0, len(tasks), MAX_FAN_IN)]
        return tasks[0]

    def _finish_layer(self, name: str, aliases: dict[Key, TaskRef]) -> HighLevelGraph:
        """Close the pending tasks into the layer `name`, on which later layers depend."""
        tasks = self._tasks | {key: Alias(key, task.key) for key, task in aliases.items()}
        inputs = [collection.__dask_graph__() for collection in self._collections] + self._previous_graphs
        merged = HighLevelGraph.merge(*inputs)
        dependencies = {
            layer for collection in self._collections for layer in collection.__dask_layers__()
        } | self._layers
        graph = HighLevelGraph({**merged.layers, name: tasks}, {**merged.dependencies, name: dependencies})
        self._tasks, self._previous_graphs, self._layers = {}, [graph], self._layers | {name}
        return graph

    def to_array(
        self, blocks: dict[tuple[int, ...], TaskRef], chunks: Sequence[Sequence[int]], dtype: DTypeLike = float
    ) -> da.Array:
        name = f"xned-result-{self._token}"
        graph = self._finish_layer(name, {(name, *position): task for position, task in blocks.items()})
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def to_delayed(self, task: TaskRef) -> Delayed:
        name = f"xned-result-{tokenize(task.key)}"
        return Delayed(name, self._finish_layer(name, {name: task}))


def prevent_fusion(array: da.Array) -> da.Array:
    """Wrap `array` in a layer of aliases that dask cannot fuse.

    `dask.compute` loses a variable of a Dataset if it fuses it into another one that is derived from it.
    """
    graph = Graph("sealed", array.name)
    graph.depend_on(array)
    return graph.to_array(
        {position: TaskRef((array.name, *position)) for position in np.ndindex(array.numblocks)},
        array.chunks,
        array.dtype,
    )
