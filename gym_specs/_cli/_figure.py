"""The figure of ``inspect --plot``."""

from __future__ import annotations

import numpy as np

from gym_specs import _tree
from gym_specs._cli._watch import Watcher
from gym_specs._config import warn
from gym_specs.discretize._internal import MAX_PANELS, Coder, draw, draw_levels, new_panels

# A leaf of up to this many numbers gets a histogram for each of them.
_FEW_DIMENSIONS = 8


def save_figure(file: str, coders: list[Coder], watchers: dict[_tree.Path, Watcher]) -> None:
    """Draw the levels of each action dimension, and then histograms of the observations."""
    histograms = []
    for path, watcher in watchers.items():
        histograms += _histograms(_tree.text(("observation", *path)), watcher.kept)
    dimensions = sum(coder.box.size for coder in coders)
    if not dimensions and not histograms:
        raise ValueError("There are no levels to draw. Add --steps N for histograms.")
    room = MAX_PANELS - dimensions
    if 0 <= room < len(histograms):
        warn(f"Only the first {MAX_PANELS} panels are drawn.")
        histograms = histograms[:room]
    figure, panels = new_panels(dimensions + len(histograms))
    draw_levels(panels, coders, None)
    for panel, (title, values) in zip(panels[dimensions:], histograms, strict=True):
        draw(panel, title, values[np.isfinite(values)])
    figure.savefig(file)


def _histograms(name: str, rows: list[np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """The title and the numbers of each histogram of one leaf."""
    if not rows:
        return []
    columns = np.stack(rows).T
    if len(columns) > _FEW_DIMENSIONS:
        return [(name, columns.ravel())]
    return [(f"{name}[{dimension}]", column) for dimension, column in enumerate(columns)]
