"""What ``inspect`` finds out about an environment or a game, as JSON data."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from gym_specs import _tree
from gym_specs._cli._figure import save_figure
from gym_specs._cli._watch import SizesSeen, Watcher, strict, watch
from gym_specs.convert import action_spec, from_space
from gym_specs.convert._internal import as_actions
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import Coder
from gym_specs.pipeline.padding import example_argument, levels
from gym_specs.scalers import scaler_for
from gym_specs.specs import Spec
from gym_specs.specs._internal import NEVER_SCALED, Numeric, Ranged, meaning_of
from gym_specs.stack import observation_spec
from gym_specs.wrappers._internal import describe_action, findings, make_line

Json = dict[str, Any]


def inspect_env(
    env_id: str,
    *,
    algorithm: str | None,
    num_intervals: int | list[int] | None,
    sampler: str | None,
    steps: int,
    seed: int,
    plot: str | None,
) -> Json:
    """The report on an environment. The arguments are the command's options."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # Gymnasium's checker would stop at the very values that this reports.
        env = gym.make(env_id, disable_env_checker=True)
    with contextlib.closing(env):
        observation, action = observation_spec(env), action_spec(env)
        adapted = None if algorithm is None else describe_action(action, algorithm, num_intervals)
        problems = list(findings(env, algorithm))
        coders: dict[_tree.Path, Coder] = {}
        if num_intervals is not None or sampler is not None or (plot and _has_levels(action)):
            discretizer = ActionDiscretizer(
                action, num_intervals, multidiscrete=True, sampler=sampler or "median"
            )
            coders = discretizer._coders
        watchers, sizes = watch(env, observation, steps, seed) if steps else ({}, None)
        max_length = None if sizes is None else sizes.max_length()
        advice = _advice(observation, watchers)
        keywords = [one["keyword"] for one in advice]
        line = make_line(env, env_id, algorithm, num_intervals, max_length, keywords)
    if plot:
        save_figure(plot, list(coders.values()), watchers)
    return {
        "id": env_id,
        "steps": steps,
        "observation": _describe(observation, _about_observation(observation, watchers)),
        "action": _describe(action, _about_action(coders)),
        "make": line,
        "advice": advice,
        "sb3": [finding._asdict() for finding in problems],
        "algorithm": None if adapted is None else adapted._asdict(),
        "sizes": None if sizes is None else _about_sizes(sizes),
    }


def describe_spaces(observation: Spec, action: Spec) -> Json:
    """The two specs of a report, where nothing was played."""
    return {
        "observation": _describe(observation, _about_observation(observation, {})),
        "action": _describe(action, {}),
    }


def _advice(spec: Spec, watchers: Mapping[_tree.Path, Watcher]) -> list[Json]:
    """The keywords of ``make`` that the values call for, each with what was seen."""
    untagged = [path for path in watchers if meaning_of(_tree.get(spec, path)) is None]
    advice = []
    if gaps := [path for path in untagged if watchers[path].has_gaps]:
        tags = "nullable" if gaps == [()] else {_tree.text(path): "nullable" for path in gaps}
        seen = f"There is NaN{_tree.where(gaps)}. If it stands for a missing value:"
        advice.append({"seen": seen, "keyword": f"tags={tags!r}"})
    scaled = [path for path in watchers if meaning_of(_tree.get(spec, path)) not in NEVER_SCALED]
    if tails := [path for path in scaled if watchers[path].has_heavy_tails]:
        seen = f"The numbers{_tree.where(tails)} have heavy tails. To scale their logarithms:"
        advice.append({"seen": seen, "keyword": "scaler='symlog'"})
    return advice


def _about_sizes(sizes: SizesSeen) -> Json | None:
    """What was seen of sequences and graphs, or None if the space has none."""
    max_length = sizes.max_length()
    if max_length is None:
        return None
    line = f"env = sb3.adapt(env, max_length={max_length!r})"
    return {"seen": sizes.ranges, "max_length": max_length, "lines": [line]}


def _has_levels(action: Spec) -> bool:
    """Whether there are Boxes, all with bounds that the default sampler can divide."""
    boxes = [leaf for _, leaf in _tree.leaves(action) if isinstance(leaf, Numeric)]
    return bool(boxes) and not any(box._unbounded_dimensions() for box in boxes)


def _about_observation(spec: Spec, watchers: dict[_tree.Path, Watcher]) -> dict[_tree.Path, Json]:
    facts: dict[_tree.Path, Json] = {}
    for path, scaler in _tree.leaves(scaler_for(spec, elements=True)):
        facts[path] = {"scaler": scaler.get_type(), "needs_data": not scaler.built}
    for path, watcher in watchers.items():
        facts[path]["observed"] = watcher.result()
    return facts


def _about_action(coders: dict[_tree.Path, Coder]) -> dict[_tree.Path, Json]:
    return {
        path: {"levels": [row.tolist() for row in coder.levels.levels]}
        for path, coder in coders.items()
    }


def _describe(spec: Spec, facts: Mapping[_tree.Path, Json]) -> list[Json]:
    """Every node, parents first, each with the further ``facts`` of its path."""
    nodes = []
    for path, node in _tree.nodes(spec):
        entry: Json = {"path": [_json_key(key) for key in path], "type": type(node).__name__}
        if _tree.members(node) is None:
            entry |= _describe_leaf(node)
        else:
            entry["summary"] = node._summary()
        nodes.append(entry | facts.get(path, {}))
    return nodes


def _describe_leaf(leaf: Spec) -> Json:
    entry: Json = {
        "summary": repr(leaf),
        "shape": list(leaf.shape),
        "tags": [tag.name for tag in leaf.metadata],
    }
    if isinstance(leaf, Ranged):
        entry["dtype"] = str(leaf.dtype).removeprefix("torch.")
        entry["low"], entry["high"] = strict(leaf._low), strict(leaf._high)
    if parts := _describe_parts(leaf):
        entry["parts"] = parts
    return entry


def _describe_parts(spec: Spec) -> list[Json]:
    """The specs inside a leaf, such as a graph's nodes and edges."""
    return [
        {"name": _json_key(name), "summary": part._summary(), "parts": _describe_parts(part)}
        for name, part in spec._named_parts()
    ]


def _json_key(key: object) -> str | int:
    return key if isinstance(key, (str, int)) else str(key)


def inspect_game(env_id: str, kind: str) -> Json:
    """The players in groups of equal spaces, each with its specs and the line that trains it."""
    import pettingzoo

    name = env_id.rpartition(":")[2]
    spaces: list[tuple[gym.Space, gym.Space]] = []
    players: list[list[object]] = []
    with contextlib.closing(pettingzoo.make(kind, name)) as game:
        for player in game.possible_agents:
            own = game.observation_space(player), game.action_space(player)
            if own not in spaces:
                spaces.append(own)
                players.append([])
            players[spaces.index(own)].append(player)
    groups = []
    for (observation, action), names in zip(spaces, players, strict=True):
        spec = from_space(observation)
        arguments = ["PPO", repr(env_id)]
        arguments += [f"learners={names}"] if len(players) > 1 else []
        arguments += [example_argument(*level) for level in levels(spec)][:1]
        groups.append(
            {
                "players": [str(player) for player in names],
                **describe_spaces(spec, as_actions(action)),
                "lines": [f"model = sb3.make({', '.join(arguments)})"],
            }
        )
    return {"id": env_id, "turn_based": kind == "aec", "groups": groups}
