"""Seeded random steps in an environment, within what ``mask=`` and ``selects=`` allow."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from gym_specs import _tree
from gym_specs._arrays import Shape, all_to_device, as_array, device_of, to_device
from gym_specs._host._forks import choosable, present_slots
from gym_specs._host._legal import Legal
from gym_specs._host._masks import MASK_KEY
from gym_specs._host._segments import Segments
from gym_specs._host._structure import Structure
from gym_specs._tree import Value, where
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_stated, packing_of
from gym_specs.pipeline.actions import LENGTH, SELECTED_BY, forks_in, sizes_of
from gym_specs.pipeline.padding import PADDED
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, Ranged


class AllowedActions:
    """Draws flat actions that choose neither what the observation's mask forbids, nor padding.

    :param space: the space of one action: choices, or a score Box.
    :param mask: the path of the action mask, if the observation has one.
    :param selected: the ``meta`` of each mask whose rows the action chooses from, by its path.
    """

    def __init__(
        self, space: Space, mask: _tree.Path | None, selected: dict[_tree.Path, dict[str, Any]]
    ) -> None:
        self._spec = cast(Ranged, from_space(space))
        self._mask, self._selected = mask, selected
        self._forks = forks_in(selected.values())
        self._segments = Segments(packing_of(space).get("sizes") or sizes_of(self._spec))

    @staticmethod
    def of(space: Space, observation: Spec, masks: list[_tree.Path]) -> Choices | None:
        """Those of an environment with these ``masks``, or None if any of its actions will do."""
        if "structure" in packing_of(space):
            return LegalActions(space)
        leaves = dict(_tree.leaves(observation))
        named = leaves.get((MASK_KEY,))
        if (MASK_KEY,) in masks or (not masks and named is not None and not is_stated(named)):
            masks = [(MASK_KEY,)]
        selected = {path: leaf.meta for path, leaf in leaves.items() if _is_selected_padding(leaf)}
        spec = from_space(space)
        has_choices = "sizes" in packing_of(space) or isinstance(spec, CategoricalBase)
        if not (masks or selected) or (isinstance(spec, Numeric) and not has_choices):
            return None
        if has_choices:
            allowed = AllowedActions(space, next(iter(masks), None), selected)
            if not masks or (len(masks) == 1 and allowed._can_read(leaves[masks[0]])):
                return allowed
        if not masks:
            return None
        raise ValueError(
            f"Random actions cannot obey the mask{where(masks)}, which is not one flag for each "
            f"option of {space}. Fit on adapt(env, mask=...). If it is no action mask, tag it "
            '"state".'
        )

    def _can_read(self, mask: Spec) -> bool:
        """Whether it has the flags of one action, or of several frames."""
        is_one_index = isinstance(self._spec, CategoricalBase) and not self._spec.ndim
        width = math.prod(self._segments.options) if is_one_index else self._segments.slots
        return mask.dtype is not None and math.prod(mask._shape) % width == 0

    def sample(self, space: Space, observation: Value, batch: Shape) -> Value:
        """One member of a seeded space, which is itself a batch if ``batch`` is given."""
        spec, segments = self._spec, self._segments
        present = self._present(observation, batch)
        is_scores = not isinstance(spec, CategoricalBase)
        is_one_index = not is_scores and segments.choices > 1 and not spec.ndim
        if is_one_index:
            present = self._by_whole_action(present)
            segments = Segments([present.shape[-1]])
        mask = np.ones_like(present)
        if self._mask is not None:
            mask = _newest(_tree.get(observation, self._mask), batch, segments.slots)
        allowed = choosable(segments, present, mask, [] if is_one_index else self._forks)
        if is_scores:
            scores = space.np_random.uniform(-1, 1, (*batch, segments.width))
            return segments.mask_scores(scores, allowed).astype(space.dtype)
        picks = segments.best(space.np_random.random(allowed.shape), allowed)
        return (picks.reshape(batch + spec._shape) + spec._low).astype(space.dtype)[()]

    def _by_whole_action(self, present: np.ndarray) -> np.ndarray:
        """For one index that counts through all choices: whether it takes no padding."""
        segments = self._segments
        usable = segments.allow_all_if_empty(choosable(segments, present, None, self._forks))
        choices = np.indices(segments.options).reshape(segments.choices, -1).T
        is_taken = np.ones(choices.shape, bool)
        for segment, branch, option in reversed(self._forks):
            is_taken[:, segment] = is_taken[:, branch] & (choices[:, branch] == option)
        is_usable = usable[..., choices + segments.constants.numpy.offsets]
        return np.asarray((is_usable | ~is_taken).all(-1))

    def _present(self, observation: Value, batch: Shape) -> np.ndarray:
        """The flags of all slots, which are false for those that would choose padding."""
        rows = {
            segment: _newest(_tree.get(observation, path), batch, self._length(segment, meta))
            for path, meta in self._selected.items()
            for segment in meta[SELECTED_BY]
        }
        if not rows:
            return np.ones((*batch, self._segments.slots), bool)
        return present_slots(self._segments, rows)

    def _length(self, segment: int, meta: dict[str, Any]) -> int:
        """The number of rows that a segment selects from."""
        return meta.get(LENGTH, self._segments.sizes[segment])


class LegalActions:
    """Draws the flat actions of a structure that an observation's mask and elements allow."""

    def __init__(self, space: Space) -> None:
        self._structure = Structure.from_config(packing_of(space)["structure"])

    def sample(self, space: Space, observation: Value, batch: Shape) -> Value:
        """As :meth:`AllowedActions.sample`."""
        structure, drawn = self._structure, space.sample()
        segments, rows = structure.segments, drawn.reshape(math.prod(batch), -1)
        if not segments.choices:
            return drawn

        def newest(key: str, width: int) -> np.ndarray:
            return _newest(observation[key], (len(rows),), width)

        flags = newest(MASK_KEY, structure.width) if structure.is_masked else None
        present = {one.key: newest(one.key, one.length) for one in structure.rows if one.key}
        indices = Legal(structure, flags, present, rows).sample(space.np_random)
        if drawn.dtype.kind == "f":
            indices = segments.join(segments.one_hot(indices), segments.split(rows)[1])
        return indices.reshape(drawn.shape).astype(drawn.dtype)


Choices = AllowedActions | LegalActions


def _is_selected_padding(leaf: Spec) -> bool:
    return bool(leaf.meta.get(SELECTED_BY)) and PADDED in leaf.meta


def _newest(mask: Value, batch: tuple[int, ...], width: int) -> np.ndarray:
    """The flags of a mask, and of stacked frames those of the newest."""
    return np.reshape(as_array(mask), (*batch, -1))[..., -width:] > 0


class RandomActions:
    """Seeded samples of a private copy of an action space.

    Given ``choices``, it takes only what an adapted observation allows, which may be a batch.
    """

    def __init__(self, space: Space, seed: int, choices: Choices | None = None) -> None:
        self._space, self._choices = copy.deepcopy(space), choices
        self._space.seed(seed)

    def sample(self, observation: Value = None, batch: tuple[int, ...] = ()) -> Value:
        """One member of the space, which is itself a batch if ``batch`` is given."""
        if self._choices is None:
            return self._space.sample()
        return self._choices.sample(self._space, observation, batch)


def random_observations(
    env: Any,
    steps: int,
    seed: int,
    track: Callable[[range], Iterable[int]] = iter,
    choices: Choices | None = None,
) -> Iterator[Value]:
    """The first observation of each episode and the one after each step, as private copies."""
    actions = RandomActions(env.action_space, seed, choices)
    observation = env.reset(seed=seed)[0]
    yield copy.deepcopy(observation)
    for _ in track(range(steps)):
        observation, _, terminated, truncated, _ = env.step(actions.sample(observation))
        yield copy.deepcopy(observation)
        if not hasattr(env, "num_envs") and (terminated or truncated):
            observation = env.reset()[0]
            yield copy.deepcopy(observation)


def random_batches_of_sb3(
    envs: Any, steps: int, seed: int, choices: Choices | None
) -> Iterator[Value]:
    """What one of SB3's vector environments shows at its reset and after each step."""
    actions = RandomActions(envs.action_space, seed, choices)
    envs.seed(seed)
    batch = envs.reset()
    yield batch
    for _ in range(steps):
        if choices is None:
            chosen = np.stack([actions.sample() for _ in range(envs.num_envs)])
        else:
            chosen = actions.sample(batch, (envs.num_envs,))
        batch = envs.step(chosen)[0]
        yield batch


def random_batches_of_gymnasium(
    envs: gym.vector.VectorEnv, steps: int, seed: int, choices: Choices | None
) -> Iterator[tuple[Value, np.ndarray | None]]:
    """What one of Gymnasium's vector environments shows, with its new rows unless all are new."""
    actions = RandomActions(batch_space(envs.single_action_space, envs.num_envs), seed, choices)
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    resets_itself = str(getattr(mode, "value", mode)).lower() != "disabled"
    batch = envs.reset(seed=seed)[0]
    yield batch, None
    for _ in range(steps):
        chosen, device = actions.sample(batch, (envs.num_envs,)), device_of(batch)
        # A simulator that gives tensors takes them.
        batch, _, terminated, truncated, _ = envs.step(all_to_device(chosen, device))
        yield batch, None
        ended = np.logical_or(as_array(terminated), as_array(truncated))
        if not resets_itself and ended.any():
            batch = envs.reset(options={"reset_mask": to_device(ended, device)})[0]
            yield batch, ended
