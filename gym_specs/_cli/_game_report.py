"""What ``inspect`` finds out about a game of PettingZoo, as JSON data."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util

import gymnasium as gym

from gym_specs._cli._report import Json, describe_spaces
from gym_specs.convert import from_space
from gym_specs.convert._internal import as_actions
from gym_specs.pipeline.padding import example_argument, levels


def kind_of_game(env_id: str) -> str | None:
    """How PettingZoo makes an id that is none of Gymnasium's: "parallel" or "aec"."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name in gym.registry or importlib.util.find_spec("pettingzoo") is None:
        return None
    import pettingzoo

    kinds = ("parallel", "aec")  # An older PettingZoo has no registries.
    return next((k for k in kinds if name in getattr(pettingzoo, f"{k}_registry", ())), None)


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
        arguments = [f"lambda: pettingzoo.make({kind!r}, {name!r})"]
        arguments += [f"learners={names}"] if len(players) > 1 else []
        arguments += [example_argument(*level) for level in levels(spec)][:1]
        groups.append(
            {
                "players": [str(player) for player in names],
                **describe_spaces(spec, as_actions(action)),
                "lines": [f"env = sb3.adapt_agents({', '.join(arguments)})"],
            }
        )
    return {"id": env_id, "turn_based": kind == "aec", "groups": groups}
