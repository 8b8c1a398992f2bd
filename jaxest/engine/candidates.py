"""Values that a parameter of unknown meaning might take, judging by its range and by the data."""

import numpy as np

from jaxest.model.space import Space

CHOICES = 32
# The quantiles of the response that `Candidates` needs.
LEVELS = np.array([0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0, 0.37, 0.63, 0.17, 0.83, 0.03, 0.97, 0.44, 0.56, 0.31, 0.69])
# Where the rates and the scales lie among `Candidates.sizes`.
RATES, SCALES = np.array([3, 6, 9, 22, 23, 24]), np.array([1, 2, 5, 14, 18, 21])
_LOGITS = np.tile([0.0, 1.0, -1.0, 0.4, -0.4, 2.5, -2.5, 5.0], CHOICES // 8)


class Candidates:
    """`CHOICES` places and sizes for each of m datasets, the likelier ones first."""

    def __init__(self, quantiles: np.ndarray) -> None:
        q, one = quantiles.T, np.ones(len(quantiles))
        middle, low, high, quarter = q[0], q[5], q[6], (q[6] - q[5]) / 4
        size = np.where(middle != 0, np.abs(middle), np.where(high > low, quarter, 1.0))
        spread = np.where(q[2] > q[1], 0.75 * (q[2] - q[1]), np.where(high > low, quarter, size))
        # A real parameter may be a location, a coefficient, an end of the support, or the log of a size.
        likely = [0 * one, *q[:5], 0.1 * one, low - spread, np.log(size), high + spread, -0.1 * one, one]
        others = [low - 0.1 * spread, high + 0.1 * spread, -one, 0.5 * one, -np.log(size), np.log(spread), 1 / size]
        self.places = np.stack([*likely, *q[5:], *others, -middle], axis=1)
        # A positive one may be a shape, a scale, a rate, a variance, a mean, or an end of the support.
        reach, sizes = 1.1 * np.maximum(np.abs(low), np.abs(high)) + spread, np.where(q != 0, np.abs(q), size)
        likely = [one, spread, size, 1 / size, 2 * one, 0.5 * spread, 1 / sizes[4], reach, 0.5 * one, 1 / sizes[1]]
        others = [spread**2, 0.5 * sizes[5], 5 * one, 1 / spread, 0.2 * spread, 3 * spread, 0.1 * one, 30 * one]
        self.sizes = np.stack([*likely, *others, *sizes[1:5], *1 / sizes[[2, 3, 6, 7]], *sizes[5:11]], axis=1)

    def for_parameter(self, space: Space, name: str) -> np.ndarray:
        """Return candidates for each coordinate of a parameter, (m, CHOICES, coordinates)."""
        param, is_curved = space.params[name], space.is_curved[space.slices[name]]
        if not param.is_interval:  # An ordered vector begins with a place.
            return np.where(is_curved, _LOGITS[:, None], self.places[..., None])
        (least, most), count = param.ends, len(self.places)
        column = lambda values: np.broadcast_to(values, self.places.shape).reshape(-1, *(1,) * len(param.shape))
        places, (has_least, has_most) = column(self.places), param.has_ends
        if has_least and has_most:
            is_inside = lambda x: (x > least) & (x < most)
            is_place = is_inside(places) & is_inside(column(self.places[:, 1:2])) & column(np.arange(CHOICES) >= 8)
            natural = np.where(is_place, places, least + (most - least) / (1 + np.exp(-column(_LOGITS))))
        else:
            natural = least + column(self.sizes) if has_least else most - column(self.sizes) if has_most else places
        free = space.free(name, np.broadcast_to(natural, (len(natural), *param.shape))).reshape(count, CHOICES, -1)
        return np.where(np.isfinite(free), free, free[:, :1])
