"""What ``inspect`` finds out, as JSON data."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _tree
from gym_specs._cli._watch import Watcher, strict, watch
from gym_specs.convert import action_spec, observation_spec
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._plot import MAX_PANELS, draw, draw_levels, new_panels
from gym_specs.scalers import scaler_for
from gym_specs.specs import Spec
from gym_specs.specs._numeric import Numeric
from gym_specs.specs._ranged import Ranged

# A leaf of up to this many numbers gets a histogram for each of them.
_FEW_DIMENSIONS = 8


def inspect_env(
    env_id: str, *, num_intervals: Any, sampler: str | None, steps: int, seed: int, plot: str | None
) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # Gymnasium's checker would stop at the very values that this reports.
        env = gym.make(env_id, disable_env_checker=True)
    from gym_specs.sb3._findings import findings  # Only now, so that a wrong id fails at once.

    with contextlib.closing(env):
        observation, action = observation_spec(env), action_spec(env)
        boxes = [leaf for _, leaf in _tree.leaves(action) if isinstance(leaf, Numeric)]
        has_levels = boxes and not any(box._unbounded_dimensions() for box in boxes)
        discretizer = None
        if num_intervals is not None or sampler is not None or (plot and has_levels):
            discretizer = ActionDiscretizer(
                action, num_intervals, True, sampler=sampler or "median"
            )
        watchers = watch(env, observation, steps, seed) if steps else {}
    if plot:
        _plot(plot, discretizer, watchers)
    scalers = dict(_tree.leaves(scaler_for(observation)))

    def about_observation(path: _tree.Path) -> dict[str, Any]:
        facts = {"scaler": scalers[path].get_type(), "needs_data": not scalers[path].built}
        return facts | ({"observed": watchers[path].result()} if watchers else {})

    def about_action(path: _tree.Path) -> dict[str, Any]:
        coder = discretizer._coders.get(path) if discretizer else None
        return {"levels": [row.tolist() for row in coder.levels.levels]} if coder else {}

    return {
        "id": env_id,
        "steps": steps,
        "observation": _describe(observation, about_observation),
        "action": _describe(action, about_action),
        "sb3": [finding._asdict() for finding in findings(observation, action)],
    }


def _describe(spec: Spec, about_leaf: Any) -> list[dict[str, Any]]:
    """Every node, parents first."""
    nodes = []
    for path, node in _tree.nodes(spec):
        entry = {
            "path": [key if isinstance(key, (str, int)) else str(key) for key in path],
            "type": type(node).__name__,
            "summary": node._summary() if _tree.members(node) is not None else repr(node),
        }
        if _tree.members(node) is None:
            entry |= {"shape": list(node.shape), "tags": [tag.name for tag in node.metadata]}
            if isinstance(node, Ranged):
                dtype = str(node.dtype).removeprefix("torch.")
                entry |= {"dtype": dtype, "low": strict(node._low), "high": strict(node._high)}
            entry |= about_leaf(path)
        nodes.append(entry)
    return nodes


def _plot(path: str, discretizer: ActionDiscretizer | None, watchers: dict[Any, Watcher]) -> None:
    histograms = []
    for leaf_path, watcher in watchers.items():
        if watcher.kept:
            name, rows = _tree.text(("observation", *leaf_path)), np.stack(watcher.kept)
            columns = {f"{name}[{n}]": column for n, column in enumerate(rows.T)}
            columns = columns if len(columns) <= _FEW_DIMENSIONS else {name: rows.ravel()}
            histograms += [(title, x[np.isfinite(x)]) for title, x in columns.items()]
    levels = len(discretizer.levels) if discretizer else 0
    if not levels and not histograms:
        raise ValueError("There are no levels to draw. Add --steps N for histograms.")
    if levels + len(histograms) > MAX_PANELS >= levels:
        warnings.warn(f"Only the first {MAX_PANELS} panels are drawn.", stacklevel=1)
        histograms = histograms[: MAX_PANELS - levels]
    figure, panels = new_panels(levels + len(histograms))
    if discretizer:
        draw_levels(panels, list(discretizer._coders.values()), None)
    for panel, (title, values) in zip(panels[levels:], histograms, strict=True):
        draw(panel, title, values)
    figure.savefig(path)
