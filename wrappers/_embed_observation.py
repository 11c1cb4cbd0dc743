"""The wrapper that shows a pretrained model's vectors, and what it shares with its vector twin."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
import torch
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree, stack
from gym_specs._tree import Value
from gym_specs.convert._internal import AnyEnv, declared_spec
from gym_specs.pipeline import AddAxis, Leafwise, Pipeline
from gym_specs.pretrained._internal import (
    ModelsByKey,
    Pretrained,
    embedding_pipeline,
    models_by_path,
    opened,
)
from gym_specs.wrappers._leaves import GOALS, _encode_one
from gym_specs.wrappers._shell import ObservationShell


def embedding_of(
    env: AnyEnv, models: ModelsByKey, device: torch.device | str | None, text_length: int
) -> tuple[Pipeline, Mapping[_tree.Path, Pretrained]]:
    """The pipeline of either wrapper, and the model of each leaf."""
    spec, text_length = declared_spec(env), _config.integer("text_length", text_length, 1)
    by_path = opened(models_by_path(spec, models))
    if not by_path:
        raise ValueError('Give at least one model, as in {"pixels": "facebook/dinov2-small"}.')
    refuse_frames_as_colours(env, by_path)
    placed = {path: model.on(device) for path, model in by_path.items()}
    return embedding_pipeline(spec, placed, text_length), placed


def refuse_frames_as_colours(env: AnyEnv, models: ModelsByKey) -> None:
    """A stack of three grey frames has the shape of one colour image."""
    inside = stack.read(env)
    for path in models_by_path(declared_spec(env), models):
        events = (event for history in inside.histories(path) for event in history)
        steps = (step for event in events for step in event.change.steps)
        is_of_frames = any(isinstance(step, AddAxis) and step.ndim == 2 for step in steps)
        if is_of_frames and inside.top.leaves[path]._shape[-3:-2] == (3,):
            with _tree.at(path):
                raise ValueError(
                    "These three grey frames would pass for one colour image. Give each an axis of "
                    "channels, as GrayscaleObservation(keep_dim=True) does, or use frames=3 of "
                    "sb3.make."
                )


class EmbedObservation(ObservationShell):
    """Shows images and strings as the float32 vectors that frozen, pretrained models make of them.

    See :doc:`pretrained`. For many environments, the vector wrapper and ``sb3.make`` are faster,
    since they call each model once for all.

    :param env: the environment to wrap.
    :param models: for a path, or for the tag "pixels" or "text": the name of a model on the Hugging
        Face hub, a folder that holds one, or a module that takes images ``(B, C, H, W)`` in 0..1.
    :param device: where the models run. By default that is where the observation lies.
    :param text_length: the most tokens in a string, if the model allows that many.
    :raises ImportError: for a name or a folder, if the extra ``pretrained`` is not installed.
    :raises KeyError: for a path that the observation lacks.
    :raises ValueError: for a model that cannot be fetched, needs its repository's code, or does not
        fit its leaf. From ``reset`` and ``step``, for a string that is too long.

    >>> env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    >>> EmbedObservation(env, {"image": torch.nn.AdaptiveAvgPool2d(2)}).observation_space["image"]
    Box(-inf, inf, (12,), float32)
    """

    __module__ = "gym_specs.wrappers"

    def __init__(
        self,
        env: gym.Env,
        models: ModelsByKey,
        device: torch.device | str | None = None,
        *,
        text_length: int = 256,
    ) -> None:
        super().__init__(env)
        pipeline, by_path = embedding_of(env, models, device, text_length)
        RecordConstructorArgs.__init__(
            self,
            models={_tree.text(path): model.as_argument for path, model in by_path.items()},
            device=None if device is None else str(device),
            text_length=int(text_length),
            _disable_deepcopy=True,
        )
        self._follow(pipeline)
        (leafwise,) = pipeline.steps
        assert isinstance(leafwise, Leafwise)
        self._encode = _tree.at_paths(
            {
                path: partial(_encode_one, _tree.get(pipeline.source, path), step)
                for path, step in leafwise.steps.items()
            }
        )
        if any(path[:1] in GOALS for path in by_path):
            self.compute_reward = _refuse_rewards

    def observation(self, observation: Value) -> Value:
        """The observation, with a vector in the place of each leaf that has a model."""
        return self._encode(observation)


def _refuse_rewards(*_: Any) -> NoReturn:
    raise ValueError(
        "A pretrained model has made vectors of the goals, from which HER cannot get the "
        "environment's own back. Name only the other leaves, by their paths."
    )
