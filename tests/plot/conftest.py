import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Axes outside pyplot, which are drawn afterwards to show that they can be."""
    figure = Figure(figsize=(5, 3.4), dpi=30, layout="constrained")
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture
def drawn(ax):
    """Finds the artist whose label starts with some words."""
    return lambda words: next(artist for artist in ax.get_children() if str(artist.get_label()).startswith(words))
