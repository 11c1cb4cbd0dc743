"""What a model of ``make`` does beyond its algorithm: it runs its callbacks, and saves it all."""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from gym_specs._files import replacing
from gym_specs._host._masks import MASK_KEY, METHOD
from gym_specs._tree import Value
from gym_specs.convert._internal import packing_of
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._games._self_play import SelfPlayCallback
from gym_specs.sb3._make._algorithms import Algorithm
from gym_specs.sb3._make._buffers import adopted
from gym_specs.sb3._make._callbacks import (
    CountRealSteps,
    LearnScaler,
    RealProgress,
    SavedSelfPlay,
    members_of,
    scaled_inputs,
)
from gym_specs.sb3._make._file import Description, File, Weights, add_entries, with_suffix
from gym_specs.sb3._make._idle import RealRollout
from gym_specs.sb3._make._recipe import Built, Recipe, Source
from gym_specs.sb3._policies._scaler import UpdateScalerCallback
from gym_specs.sb3._replay._buffer import SpecReplayBuffer
from gym_specs.scalers._internal import is_learning
from gym_specs.stack import Record, Stack
from gym_specs.wrappers._internal import name_of


@dataclass
class Setup:
    """All that a model of ``make`` has beside SB3's own attributes.

    :ivar source: what ``make`` or ``load`` took for the environment, or None.
    :ivar built: the environment, or None for a model that was loaded without one.
    :ivar ignore: the wrapper classes that ``load`` was told to pass over.
    :ivar snapshots: the saved ones of self-play, while there is no game to put them in.
    """

    description: Description
    source: Source | None
    built: Built | None
    ignore: tuple[type, ...] = ()
    self_play: SavedSelfPlay | None = None
    snapshots: list[Weights] = field(default_factory=list)
    scaling: LearnScaler | None = None

    def record(self) -> Record:
        """The stack with the statistics of this moment."""
        saved = self.description.record
        return (
            saved if self.built is None else saved.with_statistics_of(self.built.stack(self.ignore))
        )

    @property
    def idle_batch(self) -> BatchVecEnv | None:
        """The batch inside the environment, if its rows can be idle."""
        base = None if self.built is None else self.built.env.unwrapped
        return base if isinstance(base, BatchVecEnv) and base.idle_rows is not None else None

    def rebuild(self, source: Source, recipe: Recipe, max_steps: int | None = None) -> Built:
        """Another environment that converts as the model's does, with the present statistics."""
        built = recipe.build(source, max_steps=max_steps)
        stack, record = built.stack(self.ignore), self.record()
        if self.built is not None and _share_an_environment(stack, self.built.stack()):
            raise ValueError("This is the environment that the model trains on. Give a new one.")
        if difference := record.difference(stack, self.ignore):
            if recipe.factory(source) is not None:
                built.env.close()
            raise ValueError(
                f"This environment is not the one that the model was trained on. {difference} Give "
                "what make took. sb3.load takes as ignore= the wrappers that change no value."
            )
        record.restore(stack)
        return built


def _share_an_environment(one: Stack, other: Stack) -> bool:
    return one.layers[0].env is other.layers[0].env


def as_made(model: BaseAlgorithm, setup: Setup) -> Made:
    """Make a model one of ours. It stays an instance of its algorithm."""
    model.__class__ = _made_class(type(model))
    assert isinstance(model, Made)
    model._setup = setup
    return model


@functools.cache
def _made_class(algorithm: Algorithm) -> type[Made]:
    """SB3 stores no class in a zip, so this one may exist only at run time."""
    additions: type = _OffPolicy if issubclass(algorithm, OffPolicyAlgorithm) else _OnPolicy
    if name_of(algorithm) == "MaskablePPO":
        additions = _Maskable
    members = {"_algorithm": algorithm, "__module__": algorithm.__module__}
    return type(algorithm.__name__, (additions, algorithm), members)


class Made(BaseAlgorithm):
    """The additions for every algorithm."""

    _algorithm: Algorithm
    _setup: Setup

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._require_env("learn")
        return super()._setup_learn(*args, **kwargs)

    def _require_env(self, verb: str) -> None:
        if self._setup.built is None:
            raise ValueError(
                f"To {verb}, this model needs its environment, and its file names no id. Use "
                "sb3.load(path, env), with what make took."
            )

    @property
    def _ignores_masks(self) -> bool:
        """Whether ``mask=False`` has turned the environment's off, and a structure brings none."""
        is_turned_off = self._setup.description.recipe.options.get("mask") is False
        return is_turned_off and not packing_of(self.action_space).get("masked")

    def _env_to_export(self, given: gym.Env | VecEnv | None) -> gym.Env | VecEnv | None:
        """The ``env=`` of export, which only workers call for."""
        self._require_env("be exported")
        built = self._setup.built
        assert built is not None
        if self._setup.description.recipe.workers and given is None:
            return built.single
        if given is not None and not built.stack().layers[0].entry.has_workers:
            raise TypeError(
                "A model of sb3.make knows its wrappers and their statistics. Leave env= out."
            )
        return given

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        given = super()._init_callback(callback)
        kinds, setup = [type(member) for member in members_of(given)], self._setup
        ours: list[BaseCallback] = []
        if (batch := setup.idle_batch) is not None:
            ours.append(CountRealSteps(batch))
        learns = any(is_learning(leaf.scaler) for leaf in scaled_inputs(self))
        if learns and not any(issubclass(kind, UpdateScalerCallback) for kind in kinds):
            setup.scaling = setup.scaling or LearnScaler()
            ours.append(setup.scaling)
        if setup.self_play is not None and not any(issubclass(k, SelfPlayCallback) for k in kinds):
            ours.append(setup.self_play)
        # Ours come first, so that a checkpoint holds the step that it is saved in.
        everything = CallbackList([*ours, given, *([RealProgress()] if progress_bar else [])])
        everything.init_callback(self)
        return everything

    def predict(self, observation: Value, *args: Any, **kwargs: Any) -> Any:
        """As SB3's. It takes what ``get_env()`` shows, and gives what that takes."""
        with self._explaining_bare_observations(observation):
            return super().predict(observation, *args, **kwargs)

    @contextlib.contextmanager
    def _explaining_bare_observations(self, observation: Value) -> Iterator[None]:
        try:
            yield
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            space = self.observation_space
            keys = set(space.spaces) if isinstance(space, gym.spaces.Dict) else None
            if keys == (set(observation) if isinstance(observation, Mapping) else None):
                raise
            raise ValueError(
                f"predict takes what model.get_env() shows, which is {space}, and got "
                f"{brief(observation)}. To act in the bare environment, use sb3.export_agent and "
                "load_agent."
            ) from error

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on with another environment of the same kind. It takes what ``make`` took."""
        self._require_env("change its environment")
        setup = self._setup
        built = setup.rebuild(env, setup.description.recipe.for_source(env))
        super().set_env(built.env, force_reset)
        record = Record.of(built.stack(setup.ignore))
        env_id = env if isinstance(env, str) else None
        setup.description = replace(
            setup.description, env_id=env_id, recipe=built.recipe, record=record
        )
        setup.source, setup.built = env, built

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_setup", "_first_update"]

    def save(
        self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """As SB3's, with all that ``sb3.load`` needs. If it fails, an older file is as it was."""
        setup = self._setup
        if setup.scaling is not None:
            setup.scaling._collect_waiting()
        # SB3 saves this with the model's other attributes.
        self._uncounted_rows = [leaf.pending for leaf in scaled_inputs(self)]
        snapshots = setup.snapshots if setup.self_play is None else setup.self_play.weights()
        content = io.BytesIO()
        super().save(content, exclude, include)
        del self._uncounted_rows
        add_entries(content, replace(setup.description, record=setup.record()), snapshots)
        if isinstance(path, io.IOBase):
            path.write(content.getbuffer())
        else:
            with replacing(with_suffix(path, ".zip")) as file:
                file.write(content.getbuffer())

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        """Refused, since the algorithm's own would lose the environment."""
        raise TypeError(
            f"Use sb3.load(path), or for the policy alone {cls._algorithm.__name__}.load(path)."
        )


class _OnPolicy(Made, OnPolicyAlgorithm):
    """Trains on the real rows of each rollout."""

    def train(self) -> None:
        if self._setup.idle_batch is None:
            super().train()
            return
        buffer: Any = self.rollout_buffer
        real: Any = RealRollout(buffer)
        if real.count < 2:  # Advantages are divided by their deviation.
            return
        self.rollout_buffer = real
        try:
            super().train()
        finally:
            self.rollout_buffer = buffer


class _Maskable(_OnPolicy):
    """MaskablePPO finds the mask in the observation, so that SB3's own evaluation works."""

    def predict(self, observation: Value, *args: Any, **kwargs: Any) -> Any:
        is_given = len(args) > 3 or kwargs.get("action_masks") is not None
        if packing_of(self.action_space).get("masked") and not is_given:
            with self._explaining_bare_observations(observation):
                kwargs["action_masks"] = np.asarray(observation[MASK_KEY]) > 0
        return super().predict(observation, *args, **kwargs)

    def collect_rollouts(
        self, env: VecEnv, callback: Any, buffer: Any, n_steps: int, use_masking: bool = True
    ) -> bool:
        use_masking = use_masking and not self._ignores_masks and env.has_attr(METHOD)
        return super().collect_rollouts(env, callback, buffer, n_steps, use_masking)  # type: ignore[call-arg]


class _OffPolicy(Made, OffPolicyAlgorithm):
    """Counts only real steps, and fills the empty buffer of a loaded model first."""

    # No update happens up to this count of steps.
    _first_update = 0

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        before, last_obs = self.num_timesteps, self._last_obs
        result = super()._setup_learn(*args, **kwargs)
        was_reset = self._last_obs is not last_obs
        if was_reset and isinstance(self.replay_buffer, SpecReplayBuffer):
            self.replay_buffer.end_episodes()
        self._first_update += self.num_timesteps - before  # The count may have been reset.
        if not self._stored_steps:
            self._first_update = self.num_timesteps + self.learning_starts
        return result

    @property
    def _stored_steps(self) -> int:
        assert self.replay_buffer is not None
        return self.replay_buffer.size()

    def _sample_action(self, learning_starts: int, *args: Any, **kwargs: Any) -> Any:
        # A policy that has been trained explores better than chance does.
        return super()._sample_action(0 if self._n_updates else learning_starts, *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(self.replay_buffer, SpecReplayBuffer):
            self.replay_buffer.gamma = self.gamma  # A subclass or a callback may have set it.
        if self.num_timesteps > self._first_update and self._stored_steps:
            super().train(*args, **kwargs)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        before = self.num_timesteps
        rollout = super().collect_rollouts(*args, **kwargs)
        return rollout._replace(episode_timesteps=self.num_timesteps - before)

    def save_replay_buffer(self, path: File) -> None:
        """As SB3's. If it fails, an older file is as it was."""
        if isinstance(path, io.IOBase):
            super().save_replay_buffer(path)
            return
        with replacing(with_suffix(path, ".pkl")) as file:
            super().save_replay_buffer(file)  # type: ignore[arg-type]

    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        """As SB3's, but it refuses a buffer that does not fit, and then keeps the model's own."""
        own = self.replay_buffer
        try:
            super().load_replay_buffer(*args, **kwargs)
            loaded = self.replay_buffer
        except (EOFError, pickle.UnpicklingError) as error:
            raise ValueError(
                f"That replay buffer's file is damaged or cut short: {error}. Load an older one, "
                "or go on without it."
            ) from error
        finally:
            self.replay_buffer = own
        assert loaded is not None
        self.replay_buffer = loaded if own is None else adopted(loaded, own)
