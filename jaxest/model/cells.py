"""The names of a batch that came from an xarray grid."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


class Cells(dict[Any, Any]):
    """Each batch dimension's coordinate values, in order.

    ``coordinates`` holds these with their attributes, and every other coordinate of the cells, such as a 2-D latitude.
    """

    def __init__(self, coordinates: xr.Dataset, dims: Sequence[Hashable]) -> None:
        super().__init__({dim: coordinates[dim].to_numpy() for dim in dims})
        self.coordinates = coordinates

    @classmethod
    def of(cls, array: xr.DataArray, dims: Sequence[Hashable]) -> Cells:
        """Return the cells that ``dims`` span. A dimension without a coordinate is numbered."""
        coordinates = numbered(array, dims).coords.to_dataset()
        return cls(coordinates.drop_dims([dim for dim in coordinates.dims if dim not in dims]), dims)

    def at(self, index: Sequence[int | slice]) -> Cells:
        """Return the cells at an integer or a slice along each dimension."""
        chosen = dict(zip(self, index, strict=True))
        return Cells(self.coordinates.isel(chosen), [dim for dim, part in chosen.items() if isinstance(part, slice)])


def numbered(array: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    """Give those of ``dims`` that have no coordinate the numbers 0, 1, 2 and so on."""
    return array.assign_coords({dim: range(array.sizes[dim]) for dim in dims if dim not in array.coords})
