"""Whether an environment is one that an agent can play."""

from __future__ import annotations

import gymnasium as gym
from gymnasium import Space, spaces

from gym_specs._host._spaces import members_of, same_leaf_space
from gym_specs._tree import Key, entries
from gym_specs.agent import Agent

_GYMNASIUMS = (
    *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text),
    *(spaces.Dict, spaces.Tuple, spaces.Sequence, spaces.Graph, spaces.OneOf),
)


def check_fit(agent: Agent, env: gym.Env) -> None:
    """Raise unless ``env`` has the agent's spaces, and the wrappers that were left outside it."""
    found, layer = [], env
    while isinstance(layer, gym.Wrapper):
        found.append(type(layer).__name__)
        layer = layer.env
    if missing := [name for name in agent.info["outside"] if name not in found]:
        raise ValueError(
            f"The agent needs the wrappers {missing} around the environment. Register an id that "
            "has them and give it as ENV_ID, or play with load_agent in Python."
        )
    if twice := [name for name in agent.info["reproduced"] if name in found]:
        raise ValueError(
            f"The environment has the wrappers {twice}, and the agent holds those already. Give "
            "the ENV_ID of the bare environment."
        )
    for what, ours, theirs in (
        ("observation", agent.observation_space, env.observation_space),
        ("action", agent.action_space, env.action_space),
    ):
        if not _fits(ours, theirs):
            raise ValueError(
                f"The agent has the {what} space {ours}, and the environment has {theirs}. Give "
                "the ENV_ID that it was trained on."
            )


def _fits(ours: Space, theirs: Space) -> bool:
    if not isinstance(theirs, _GYMNASIUMS):
        return True  # A file keeps too little of such a space. Each observation is still checked.
    if not isinstance(theirs, type(ours)):
        return False
    if isinstance(ours, spaces.MultiBinary):  # Gymnasium tells 3 from (3,).
        return ours.shape == theirs.shape
    parts, others = _parts(ours), _parts(theirs)
    if not parts:
        return same_leaf_space(ours, theirs)
    return parts.keys() == others.keys() and all(_fits(parts[k], others[k]) for k in parts)


def _parts(space: Space) -> dict[Key, Space]:
    if isinstance(space, spaces.Sequence):
        return {space.stack: space.feature_space}
    if isinstance(space, spaces.Graph):
        both = {"nodes": space.node_space, "edges": space.edge_space}
        return {name: part for name, part in both.items() if part is not None}
    if isinstance(space, spaces.OneOf):
        return dict(enumerate(space.spaces))
    return dict(entries(members_of(space) or ()))
