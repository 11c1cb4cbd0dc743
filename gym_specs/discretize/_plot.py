"""Plots of a discretizer's levels, over histograms of recorded actions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gym_specs import _tree
from gym_specs._config import printable
from gym_specs.discretize._coder import Coder
from gym_specs.discretize._data_samplers import RecordedActions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 64

_BINS = 40
# matplotlib cannot show a range that is narrower than this fraction of its magnitude.
_NARROWEST = 1e-9


def _histogram_range(numbers: np.ndarray) -> tuple[float, float] | None:
    """The range of the numbers, widened if they are constant up to rounding."""
    if not numbers.size:
        return None
    low, high = float(numbers.min()), float(numbers.max())
    size = max(abs(low), abs(high))
    if high - low > max(_NARROWEST * size, np.finfo(float).tiny):
        return low, high
    margin = max(0.5, 0.05 * size)
    return low - margin, high + margin


def new_panels(count: int) -> tuple[Figure, list[Axes]]:
    """A new figure with this many panels, four to a row."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install the extra gym-specs[plot].") from error
    if not 0 < count <= MAX_PANELS:
        raise ValueError(f"A figure holds 1 to {MAX_PANELS} panels, and this one needs {count}.")
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(max(3.2 * columns, 5), 2.2 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def draw(panel: Axes, title: str, values: np.ndarray | None, levels: ArrayLike = ()) -> None:
    """A histogram of ``values``, with a line at each level."""
    panel.set_title(printable(title), parse_math=False, fontsize=10)  # A key may hold a $.
    if values is None:
        panel.set_yticks([])
    else:
        numbers = values.astype(float)
        panel.hist(numbers, bins=_BINS, range=_histogram_range(numbers), color="0.75")
        panel.set_ylabel("count")
    panel.vlines(levels, 0, 1, transform=panel.get_xaxis_transform(), colors="tab:blue")


def draw_levels(panels: list[Axes], coders: list[Coder], recorded: RecordedActions | None) -> None:
    """Use one panel for each dimension, from the first panel on."""
    free = iter(panels)
    for coder in coders:
        rows = None if recorded is None else recorded.rows(coder.box)
        for dimension, levels in enumerate(coder.levels.levels):
            title = f"{_tree.text(('action', *coder.box.path))}[{dimension}]"
            draw(next(free), title, None if rows is None else rows[:, dimension], levels)


def plot_levels(coders: list[Coder], recorded: RecordedActions | None) -> Figure:
    """A new figure of the levels of all dimensions."""
    figure, panels = new_panels(sum(coder.box.size for coder in coders))
    draw_levels(panels, coders, recorded)
    return figure
