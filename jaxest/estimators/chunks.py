"""`map_chunks`: estimate in every cell of a Dask-backed xarray grid, lazily."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxest.engine.threads import on_one_thread
from jaxest.engine.warning import silenced
from jaxest.estimators.result import Result
from jaxest.model.cells import Cells, numbered
from jaxest.model.data import Data, Missing

if TYPE_CHECKING:
    import xarray as xr

Analysis = Callable[[Data], "Result | xr.Dataset"]


def map_chunks(
    analyse: Analysis,
    array: xr.DataArray,
    dim: Hashable,
    *,
    event_dims: Sequence[Hashable] = (),
    covariates: Mapping[str, Any] | None = None,
    weights: Any = None,
    right_censored: Any = None,
    left_censored: Any = None,
    truncation: tuple[Any, Any] | None = None,
    missing: Missing = "raise",
) -> xr.Dataset:
    """Analyse a grid of datasets a chunk at a time, and only when the answer is computed or written.

    Parameters
    ----------
    analyse : callable
        Takes the `Data` of some cells and returns a result, or a Dataset such as that of its ``to_xarray``.
        It is first called on one cell of missing values, to learn the layout of its answer.
    array : xarray.DataArray
        The response. Chunks are joined along ``dim``. If no input is backed by Dask, the answer is computed at once.
    dim, event_dims, covariates, weights, right_censored, left_censored, truncation, missing
        As for `Data.from_xarray`.

    Returns
    -------
    xarray.Dataset
        Backed by Dask, with the grid's chunks and coordinates.

    Notes
    -----
    A ``seed`` inside ``analyse`` gives every chunk the same random streams.

    Examples
    --------
    >>> jx.map_chunks(lambda data: jx.fit(dist.Gamma, data).to_xarray(0.95), rain, "time", missing="drop")
    """
    import xarray as xr

    from jaxest.model.grid import split_dims

    batch_dims = split_dims(array, dim, event_dims)[0]
    arguments = {
        "array": numbered(array, batch_dims),
        "covariates": covariates,
        "weights": weights,
        "right_censored": right_censored,
        "left_censored": left_censored,
        "truncation": truncation,
    }
    leaves, layout = jax.tree.flatten(arguments)
    grids = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, xr.DataArray)}
    others = [None if place in grids else leaf for place, leaf in enumerate(leaves)]
    places = list(grids)

    def run(*parts: xr.DataArray) -> xr.Dataset:
        given = dict(enumerate(others)) | dict(zip(places, parts, strict=True))
        data = Data.from_xarray(
            dim=dim, event_dims=event_dims, missing=missing, **jax.tree.unflatten(layout, given.values())
        )
        answer = analyse(data)
        if not isinstance(answer, Result | xr.Dataset):
            raise TypeError(f"analyse returned a {type(answer).__name__}. Return a result, or its to_xarray().")
        return answer.to_xarray() if isinstance(answer, Result) else answer

    if not batch_dims or all(grid.chunks is None for grid in grids.values()):
        return run(*grids.values())
    parts = _chunked_alike(list(grids.values()), batch_dims)
    first_cell = [part.isel(dict.fromkeys(batch_dims, slice(1)), missing_dims="ignore") for part in parts]
    with silenced():
        example = run(*map(_stand_in, first_cell))
    is_one_chunk = all(len(sizes) == 1 for sizes in parts[0].chunksizes.values())
    work = run if is_one_chunk else functools.partial(on_one_thread, run)
    return xr.map_blocks(work, parts[0], parts[1:], template=_spread(example, parts[0], batch_dims))


def _chunked_alike(grids: list[xr.DataArray], batch_dims: Sequence[Hashable]) -> list[xr.DataArray]:
    """Return the response and its companions with the same chunks of cells, and whole datasets in each."""
    import xarray as xr

    try:
        grids = list(xr.align(*grids, join="exact", copy=False))
    except ValueError as error:
        raise ValueError(f"The inputs have different coordinates: {error}. Match them with reindex_like.") from error
    whole = lambda grid: {dim: -1 for dim in grid.dims if dim not in batch_dims}
    leader = next(grid for grid in grids if grid.chunks is not None)
    # Joining many chunks of observations would make one chunk of the whole array, so then the cells are cut anew.
    is_split = any(len(leader.chunksizes[dim]) > 1 for dim in whole(leader))
    cells = {dim: "auto" if is_split else leader.chunksizes.get(dim, -1) for dim in batch_dims}
    sizes = grids[0].chunk(cells | whole(grids[0])).chunksizes
    return [grid.chunk({dim: sizes[dim] for dim in batch_dims if dim in grid.dims} | whole(grid)) for grid in grids]


def _stand_in(grid: xr.DataArray) -> xr.DataArray:
    """Return missing values in the place of the grid's own, reading nothing."""
    lazy = {name: values for name, values in grid.coords.items() if values.chunks is not None}
    blanks = {name: values.variable.copy(data=np.zeros(values.shape, values.dtype)) for name, values in lazy.items()}
    return grid.copy(data=np.full(grid.shape, np.nan)).assign_coords(blanks)


def _spread(example: xr.Dataset, response: xr.DataArray, batch_dims: Sequence[Hashable]) -> xr.Dataset:
    """Return the layout of the whole answer from that of one cell."""
    import dask.array
    import xarray as xr

    def blank(name: Hashable, variable: xr.Variable) -> xr.Variable:
        if not set(batch_dims) <= set(variable.dims):
            raise ValueError(f"analyse returned {name!r} over {variable.dims}. Keep the dimensions {batch_dims}.")
        chunks = [response.chunksizes[dim] if dim in batch_dims else (size,) for dim, size in variable.sizes.items()]
        empty = dask.array.empty(tuple(map(sum, chunks)), dtype=variable.dtype, chunks=tuple(chunks))
        return xr.Variable(variable.dims, empty, variable.attrs)

    arrays = {name: blank(name, array.variable) for name, array in example.items()}
    cells = Cells.of(response, batch_dims).coordinates.coords
    own = example.coords.to_dataset().drop_dims(batch_dims).coords
    coords = {name: values.variable for name, values in {**cells, **own}.items() if name in example.coords}
    return xr.Dataset(arrays, coords, example.attrs)
