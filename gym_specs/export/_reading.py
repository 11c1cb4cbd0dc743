"""Reading a stack of wrappers for export, which refuses all that an agent would get wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import gymnasium as gym

from gym_specs import stack as stacks
from gym_specs.convert import action_spec
from gym_specs.convert._internal import AnyEnv, is_batch, is_sb3
from gym_specs.export._fit import check_same_spaces
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._workers import check_against_workers, settings_in_workers
from gym_specs.pipeline import Chain
from gym_specs.specs._internal import leaf_shapes
from gym_specs.stack import Layer, Stack, is_vec_env

_IN_POLICY = "Scale inside the policy instead, with scaler= of sb3.policy_kwargs or nn.Encoder"


class StrictReader:
    """Reads stacks under the options of one export. No wrapper is changed or stepped.

    :param allows_blank: accept statistics that have seen nothing, as before any training.
    :param has_trained: refuse those that have seen only a reset, too.
    """

    def __init__(
        self,
        outside: type | None,
        ignore: Iterable[type],
        allows_blank: bool = False,
        has_trained: bool = False,
    ) -> None:
        self.ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
        self.outside: tuple[type, ...] = () if outside is None else (outside,)
        for option, given in (("outside", self.outside), ("ignore", self.ignore)):
            if not all(isinstance(kind, type) for kind in given):
                raise TypeError(f"{option}= takes wrapper classes, such as Monitor, got {given}.")
        self._allows_blank, self._has_trained = allows_blank, has_trained

    def read(self, env: AnyEnv, holder: AnyEnv | None = None) -> Stack:
        """Read a batch, a ``VecEnv``, or an environment, which may stand inside a ``holder``."""
        is_single = not (is_vec_env(env) or is_batch(env))
        if is_single and not isinstance(env, gym.Env):
            raise TypeError(f"env must be a gymnasium.Env, a VectorEnv or a VecEnv, got {env!r}.")
        if is_single and holder is not None:
            assert isinstance(env, gym.Env)
            return self._read_around(holder, env)
        stack = self.tolerant(env)
        base = stack.start.env
        if isinstance(base, gym.vector.AsyncVectorEnv) and not isinstance(base, self.outside):
            with contextlib.closing(base.env_fns[0]()) as like_a_workers:
                return self._read_as_in_workers(env, base, like_a_workers)
        self._check(stack)
        self._check_copies(stack)
        return stack

    def tolerant(self, env: AnyEnv, single: gym.Env | None = None) -> Stack:
        """The stack under the same options, without any check."""
        return stacks.read(env, outside=self.outside, ignore=self.ignore, single=single)

    def _read_as_in_workers(
        self, env: AnyEnv, workers: gym.vector.AsyncVectorEnv, rebuilt: gym.Env
    ) -> Stack:
        """``set_attr`` may have changed the workers' wrappers since they were built."""
        built = self.tolerant(env, rebuilt)
        self._check(built)
        if workers.closed:
            return built
        found = []
        for position in settings_in_workers(built, workers):
            found.append(self.tolerant(env, rebuilt))
            self._check(found[-1])
            if not _convert_alike(found[0], found[-1]):
                raise _copies_disagree(built, position)
        return found[-1]

    def _read_around(self, holder: AnyEnv, single: gym.Env) -> Stack:
        stack = self.tolerant(holder, single)
        around = next((w for w in stack.wrappers if w.inner and w.inner.env is single), None)
        self._check(stack, around)
        return stack

    def _check(self, stack: Stack, around_single: Layer | None = None) -> None:
        self._check_classes(stack)
        if stack.start.error is not None and stack.start.inner is None:
            raise stack.start.error
        actions = action_spec(stack.start.env)
        for position, layer in enumerate(stack.wrappers):
            assert layer.inner is not None
            if layer is around_single:
                check_same_spaces(layer.inner.declared, layer.inner.env, layer.env)
                check_against_workers(stack, layer.env, self.ignore)
            if layer.error is not None:
                raise layer.error
            layer.entry.check()
            is_in_worker = any(outer.entry.has_workers for outer in stack.wrappers[position:])
            self._check_statistics(layer, is_in_worker)
            actions = Chain(layer.entry.action_steps).output_spec(actions)
            if leaf_shapes(actions) != leaf_shapes(action_spec(layer.env)):
                raise layer.changed_space("action", actions, action_spec(layer.env))

    def _check_classes(self, stack: Stack) -> None:
        start = stack.start
        is_chosen = isinstance(start.subject, self.outside)
        for layer in reversed(stack.wrappers):
            assert layer.inner is not None
            if is_sb3(layer.env, "VecEnvWrapper") and not is_vec_env(layer.inner.env):
                raise TypeError(
                    f"{layer.name} wraps a {layer.inner.name}, which is no VecEnv, so its wrappers "
                    f"cannot be read. Pass outside={layer.name}, and keep that around what the "
                    "agent plays."
                )
        if is_vec_env(start.env) and not is_chosen:
            raise _hides_wrappers(start) if start.is_known else _unknown(start)
        if self.outside and not is_chosen:
            raise ValueError(
                f"outside={self.outside[0].__name__} is none of the wrappers, which are "
                f"{[layer.name for layer in reversed(stack.wrappers) if layer.is_wrapper]}."
            )
        # The outermost is the one for which outside= settles the matter.
        for layer in reversed(stack.wrappers):
            if not layer.is_known:
                raise _unknown(layer)

    def _check_statistics(self, layer: Layer, is_in_worker: bool) -> None:
        if (progress := layer.entry.progress()) is None:
            return
        if progress.learns and is_in_worker:
            raise ValueError(
                f"{layer.name} learns its statistics inside the worker processes, and those "
                f"of env= are not theirs. {_IN_POLICY}, or with VecNormalize."
            )
        is_blank = progress.is_blank and not (self._allows_blank and layer.entry.observation_steps)
        if is_blank or (progress.has_only_reset and self._has_trained):
            exception = "" if is_blank else " but the first"
            raise ValueError(
                f"{layer.name} has seen no observation{exception}, so its statistics are not "
                f"those of the training. Use the wrapper that learned them. {_IN_POLICY}, to have "
                "them saved with the model."
            )

    def _check_copies(self, stack: Stack) -> None:
        """All environments of a vector environment must convert as its first does."""
        holders = (layer for layer in stack.wrappers if len(layer.entry.members(layer.env)) > 1)
        if (holder := next(holders, None)) is None:
            return
        inside = stack.up_to(holder)
        for position, env in enumerate(holder.entry.members(holder.env)[1:], 1):
            copy = self.tolerant(holder.env, env)
            self._check(copy)
            if not _convert_alike(inside, copy):
                raise _copies_disagree(inside, position)


def _convert_alike(one: Stack, other: Stack) -> bool:
    ours, theirs = Pipelines.of(one), Pipelines.of(other)
    are_same = ours.observations.steps == theirs.observations.steps
    return are_same and ours.actions.steps == theirs.actions.steps


def _unknown(layer: Layer) -> TypeError:
    name = layer.name
    can_be_taught = isinstance(layer.env, (gym.ObservationWrapper, gym.ActionWrapper))
    teaching = " If it keeps no state, register_wrapper can teach it." if can_be_taught else ""
    return TypeError(
        f"An agent cannot reproduce {name}. If it changes neither observations nor actions, pass "
        f"ignore=[{name}]. Otherwise pass outside={name}, and keep it and all inside it around "
        f"the environment that the agent plays.{teaching}"
    )


def _hides_wrappers(layer: Layer) -> ValueError:
    return ValueError(
        f"{layer.name} hides the wrappers of its environments. Pass env=, one plain "
        "gymnasium.Env that is built as they were. A model keeps its own VecEnv wrappers. "
        "Without one, put those around a DummyVecEnv of that environment."
    )


def _copies_disagree(first: Stack, position: int) -> ValueError:
    progress = [layer.entry.progress() for layer in first.wrappers]
    advice = ""
    if any(one is not None and one.learns for one in progress):
        advice = f" Each has learned its own statistics. {_IN_POLICY}, or with VecNormalize."
    return ValueError(
        f"The environments 0 and {position} disagree in their wrappers "
        f"{[layer.name for layer in first.wrappers if layer.converts]}.{advice} To export with "
        "those of one of them, pass it as env=."
    )
