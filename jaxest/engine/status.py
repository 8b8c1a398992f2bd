"""What became of each dataset."""

import enum


class Status(enum.IntEnum):
    """The verdict on one dataset; a result's ``reason`` says more.

    Attributes
    ----------
    CONVERGED
        A verified maximum.
    BOUNDARY
        A finite supremum at an end of a constraint or of the support.
    NO_MAXIMUM
        The likelihood is unbounded, or estimates run away.
    NOT_IDENTIFIED
        The likelihood is flat in some direction.
    INVALID_DATA
        A value is missing or outside the support, or the dataset is empty.
    NOT_CONVERGED
        None of the above could be shown.
    """

    CONVERGED = 0
    BOUNDARY = 1
    NO_MAXIMUM = 2
    NOT_IDENTIFIED = 3
    INVALID_DATA = 4
    NOT_CONVERGED = 5


class EstimationWarning(UserWarning):
    """Some datasets have no ordinary answer; their status and reason say why."""
