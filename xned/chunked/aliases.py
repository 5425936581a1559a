"""Type aliases for values that may be lazy."""

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import TaskRef

type Array = np.ndarray | da.Array
type MaybeDelayed[T] = T | Delayed
type MaybeTask[T] = T | TaskRef
type AxisChunks = int | str | tuple[int, ...]  # any form that `rechunk` accepts for one axis
