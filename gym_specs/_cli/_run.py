"""An agent's file plays an environment."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _config
from gym_specs._cli._video import Film, check_can_film
from gym_specs._host._fit import fits
from gym_specs._host._masks import METHOD, method_without_arguments
from gym_specs._tree import Value
from gym_specs.agent import Agent, load_agent

# Gives the mask that goes with an ``info``.
MaskSource = Callable[[dict[str, Any]], Value]


def run(file: Path, env_id: str | None, episodes: int, seed: int, video: Path | None) -> np.ndarray:
    """The return of each episode. Progress goes to standard error."""
    _config.integer("--episodes", episodes, 1)
    if video is not None:
        check_can_film(video)
    agent = load_agent(file)
    options: dict[str, Any] = {} if video is None else {"render_mode": "rgb_array"}
    with contextlib.closing(gym.make(env_id or _id_in_file(agent), **options)) as env:
        check_fit(agent, env)
        film, returns = None if video is None else Film(env), []
        for episode in range(episodes):
            returns.append(_play(agent, env, seed + episode, None if episode else film))
            print(f"Episode {episode + 1} of {episodes}: {returns[-1]:.6g}", file=sys.stderr)
    if video is not None and film is not None:
        film.save(video)
    return np.array(returns)


def _id_in_file(agent: Agent) -> str:
    """Only an id that is registered already, so that a file cannot have a module imported."""
    info = agent.info
    env_id = info["env_id"]
    if env_id is None:
        raise ValueError("The file names no environment. Give its ENV_ID after the file.")
    if env_id not in gym.registry or ":" in env_id:
        raise ValueError(
            f"The file names {env_id!r}, which is not registered. Give ENV_ID after the file: the "
            "id of the bare environment, as module:Id if a module must register it."
        )
    if info["env_had_arguments"]:
        _config.warn(
            f"The agent was trained on {env_id!r} with arguments that the file does not hold. To "
            "play that, register it with them, and give its ENV_ID."
        )
    return env_id


def _play(agent: Agent, env: gym.Env, seed: int, film: Film | None) -> float:
    agent.reset()
    observation, info = env.reset(seed=seed)
    mask_for, total, is_over = _mask_source(agent, env, info), 0.0, False
    while True:
        if film is not None:
            film.take_frame()
        if is_over:
            return total
        observation, reward, terminated, truncated, info = env.step(
            agent(observation, mask_for(info))
        )
        total, is_over = total + float(reward), terminated or truncated


def _mask_source(agent: Agent, env: gym.Env, first_info: dict[str, Any]) -> MaskSource:
    """As ``mask=`` of ``adapt`` finds it. Without a name of its own, the usual two are tried."""
    mask = agent._manifest.mask
    if mask is None or mask.key is not None:
        return lambda info: None
    names: list[Any] = [METHOD, "action_mask"] if mask.source in (None, METHOD) else [mask.source]
    for name in names:
        if (method := method_without_arguments(env, name)) is not None:
            return lambda info: method()
        if name in first_info:
            return lambda info: info[name]
    raise ValueError(
        f"The agent needs a mask, and the environment has no method and no key of info in {names}. "
        "Give the ENV_ID that it was trained on."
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
        if not fits(ours, theirs):
            raise ValueError(
                f"The agent has the {what} space {ours}, and the environment has {theirs}. Give "
                "the ENV_ID that it was trained on."
            )
