"""CF ragged arrays: the count and index variables that link a sample dimension to an instance dimension."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.engine.compiling import Integers
from xned.errors import InputError
from xned.labelled.indexing import take_cells
from xned.labelled.numbers import read_floats

MAX_INSTANCE_COUNT = 100_000_000  # a larger index is an identifier or a fill value


class RaggedLink(NamedTuple):
    """The instance, such as a profile, that each entry along `sample_dim` belongs to."""

    name: Hashable  # of the count or index variable
    sample_dim: Hashable
    instance_dim: Hashable
    instance_count: int
    instance_indices: Integers  # -1 for an entry without an instance

    @property
    def row_counts(self) -> Integers:
        return np.bincount(self.instance_indices + 1, minlength=self.instance_count + 1)[1:]


def get_linked_dims(array: xr.DataArray | xr.Variable) -> tuple[Hashable, Hashable] | None:
    """Return the sample and instance dimensions of a count or index variable; None for any other variable."""
    if array.ndim == 1 and "sample_dimension" in array.attrs:
        return array.attrs["sample_dimension"], array.dims[0]
    if array.ndim == 1 and "instance_dimension" in array.attrs:
        return array.dims[0], array.attrs["instance_dimension"]
    return None


def read_ragged_link(array: xr.DataArray, sizes: Mapping[Hashable, int]) -> RaggedLink | None:
    """Validate a count or index variable against the dimension `sizes`. A lazy variable is computed."""
    if (dims := get_linked_dims(array)) is None:
        return None
    sample_dim, instance_dim = dims
    is_count = "sample_dimension" in array.attrs
    subject = f"The {'count' if is_count else 'index'} variable {array.name!r}"
    if sample_dim not in sizes:
        raise InputError(
            f"{subject} describes the dimension {sample_dim!r}, which the data {list(sizes)} lack. Give the data's "
            "own count variable, or call ds.ned on the Dataset, which matches variables with different counts."
        )
    numbers = read_floats(array.variable, subject)[0].values
    limit = sizes[sample_dim] + 1 if is_count else sizes.get(instance_dim, MAX_INSTANCE_COUNT)
    if (invalid := numbers[(numbers < 0) | (numbers % 1 > 0) | (numbers >= limit)]).size:
        raise InputError(
            f"{subject} holds {invalid[0]:g}; expected whole numbers from 0 to {limit - 1:,}. Mark missing entries "
            "with NaN, and select along both dimensions of a ragged array together."
        )
    if not is_count:
        indices = np.nan_to_num(numbers, nan=-1).astype(np.int64)
        instance_count = sizes.get(instance_dim, int(indices.max(initial=-1)) + 1)
        return RaggedLink(array.name, sample_dim, instance_dim, instance_count, indices)
    counts = np.nan_to_num(numbers).astype(np.int64)
    if counts.sum() != sizes[sample_dim]:
        raise InputError(
            f"{subject} adds up to {counts.sum():,}, but {sample_dim!r} has {sizes[sample_dim]:,} entries. Select "
            f"along {sample_dim!r} and {instance_dim!r} together, or mask entries with .where()."
        )
    return RaggedLink(array.name, sample_dim, instance_dim, len(counts), np.repeat(np.arange(len(counts)), counts))


def match_rows(source: RaggedLink, destination: RaggedLink) -> Integers:
    """Return the row of `source` for each row of `destination`; -1 in the instances where `source` has no rows."""
    source_counts, counts = source.row_counts, destination.row_counts
    if (mismatches := np.flatnonzero((source_counts != counts) & (source_counts > 0))).size:
        index = mismatches[0]
        raise InputError(
            f"{source.name!r} and {destination.name!r} disagree at index {index} of {source.instance_dim!r}: "
            f"{source_counts[index]} and {counts[index]} entries. Their samples cannot be matched; correct the "
            f"counts, or drop the variables along {source.sample_dim!r}."
        )

    def list_matched_rows(link: RaggedLink) -> Integers:
        rows = np.argsort(link.instance_indices, kind="stable")
        return rows[np.append(source_counts > 0, False)[link.instance_indices[rows]]]

    source_rows = np.full(len(destination.instance_indices), -1)
    source_rows[list_matched_rows(destination)] = list_matched_rows(source)
    return source_rows


class RaggedStructure:
    """The dimensions of a Dataset that are linked to its sample dimension. Links are validated when they are used."""

    def __init__(self, dataset: xr.Dataset, spanned_dims: Collection[Hashable]) -> None:
        """The sample dimension is the one among `spanned_dims` that has the longest chain of instance dimensions."""
        self._dataset = dataset
        self._links = {  # the count or index variable, and the instance dimension, of each sample dimension
            dims[0]: (name, dims[1])
            for name, variable in dataset.variables.items()
            if (dims := get_linked_dims(variable)) and dims[0] in dataset.dims
        }
        chains = [self._list_chain(dim) for dim in dataset.dims if dim in spanned_dims]
        chain: list[Hashable] = max(chains, key=len, default=[None])
        self._sample_dim, self.instance_dims = chain[0], chain[1:]
        # As in the World Ocean Database, where each variable has its own sample dimension.
        self.sibling_dims = [
            dim
            for dim, (_, parent) in self._links.items()
            if dim != self._sample_dim and [parent] == self.instance_dims[:1]
        ]

    def _list_chain(self, dim: Hashable) -> list[Hashable]:
        chain = [dim]
        while chain[-1] in self._links and (parent := self._links[chain[-1]][1]) not in chain:
            chain.append(parent)
        return chain

    def _read_direct_link(self, dim: Hashable) -> RaggedLink:
        link = read_ragged_link(self._dataset[self._links[dim][0]], self._dataset.sizes)
        assert link is not None
        return link

    def read_link(self, instance_dim: Hashable) -> RaggedLink:
        """Return the link from the sample to one of `instance_dims`, through any between them."""
        link = self._read_direct_link(self._sample_dim)
        while link.instance_dim != instance_dim:
            parent = self._read_direct_link(link.instance_dim)
            indices = np.append(parent.instance_indices, -1)[link.instance_indices]
            link = parent._replace(sample_dim=self._sample_dim, instance_indices=indices)
        return link

    def conform_variable(self, variable: xr.Variable) -> xr.Variable:
        """Return a variable of an instance or sibling dimension along the sample dimension; any other as it is."""
        dim = next((dim for dim in variable.dims if dim in (*self.instance_dims, *self.sibling_dims)), None)
        if dim is None or self._sample_dim in variable.dims:
            return variable
        if dim in self.instance_dims:
            rows = self.read_link(dim).instance_indices
        else:
            rows = match_rows(self._read_direct_link(dim), self._read_direct_link(self._sample_dim))
        indices = xr.Variable([self._sample_dim], rows)
        taken = take_cells(variable, [dim], [variable.sizes[dim]], indices.clip(0))
        return taken if (rows >= 0).all() else taken.copy(data=taken.where(indices >= 0).data)
