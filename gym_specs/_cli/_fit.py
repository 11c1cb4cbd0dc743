"""Whether an environment is one that an agent can play."""

from __future__ import annotations

import gymnasium as gym

from gym_specs._host._fit import fits
from gym_specs.agent import Agent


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
        if not fits(ours, theirs):
            raise ValueError(
                f"The agent has the {what} space {ours}, and the environment has {theirs}. Give "
                "the ENV_ID that it was trained on."
            )
