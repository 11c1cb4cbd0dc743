"""Where wrappers leave a mask, padding or text ids unreadable, and what to tell the user."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym

from gym_specs import _tree
from gym_specs._arrays import Shape
from gym_specs._host._masks import MASK_KEY
from gym_specs._tree import where
from gym_specs.convert._internal import class_name, is_stated, packing_of, single_action_space
from gym_specs.pipeline import Effect
from gym_specs.pipeline.padding import MASKS, PADDED
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import MEANINGS, Numeric, is_image, leaf_shapes, meaning_of
from gym_specs.stack._entry import ActionEntry, Unknown, is_ours, match_class
from gym_specs.stack._layer import Layer
from gym_specs.stack._leaves import Role, holds_flags, role_of
from gym_specs.stack._sb3 import VecNormalize
from gym_specs.stack._stack import Event, Stack
from gym_specs.stack._walk import classes_in_workers, known_wrapper_classes, without_bases

Leaves = dict[_tree.Path, Spec]

_IN_THE_POLICY = 'Scale in the policy, with policy_kwargs(env, scaler="auto")'
_INSIDE = "Put that wrapper inside sb3.adapt, or leave it out."
_IF_MEANT = 'If plain numbers are meant, say so with the tag "state" in tags=.'
_AS_PLAIN_NUMBERS = {
    Role.MASK: "a policy cannot obey it",
    Role.PADDING: "the padding counts as data",
    Role.LINKS: "no message passes along them",
    Role.TEXT: "they get no embedding",
}


class Learner(NamedTuple):
    """How an algorithm may treat observations. The defaults are those of an unknown one."""

    has_rollout_buffer: bool = True
    has_replay_buffer: bool = True
    # MaskablePPO asks the environment instead.
    reads_mask_leaf: bool = True
    # Whether it can have a policy that sees choices in a score Box, as SpecPolicy does.
    masks_scores: bool = True


class Cause(enum.Enum):
    """How a wrapper makes a leaf unreadable."""

    # The leaf is dropped, or becomes ordinary features.
    LOST = enum.auto()
    # Text ids become ordinary features, and the user has not said that they should.
    FLATTENED = enum.auto()
    # Flags that are centred on their mean can be read as > 0, but not if that happens twice.
    NORMALIZED_TWICE = enum.auto()
    NORMALIZED = enum.auto()
    STACKED = enum.auto()
    # Its numbers or its parts have changed, and its labels say that they have not.
    CHANGED = enum.auto()


class Damage(NamedTuple):
    """A leaf that a wrapper has made unreadable."""

    wrapper: str
    role: Role
    cause: Cause
    path: _tree.Path


def problems(stack: Stack, spec: Spec, learner: Learner) -> Iterator[str]:
    """All that a learner would get wrong, each with the way on.

    :param spec: the stack's, with the user's tags.
    """
    leaves = dict(_tree.leaves(spec))
    groups: dict[tuple[str, Role, Cause], dict[_tree.Path, None]] = {}
    found = (*_in_workers(stack.layers[0], leaves), *_dropped(stack), *_changed(stack, leaves))
    for damage in found:
        if not _is_harmless(damage, stack, leaves, learner):
            groups.setdefault(damage[:3], {})[damage.path] = None
    for group in sorted(groups, key=lambda group: list(Role).index(group[1])):
        yield _explained(*group, list(groups[group]), leaves)
    yield from _lost_meanings(stack, leaves)
    yield from _in_buffers(stack, leaves, learner)


def _lost_meanings(stack: Stack, leaves: Leaves) -> Iterator[str]:
    """Where a wrapper rescales or mixes up ids, angles or nullable numbers."""
    for path, leaf in leaves.items():
        if is_stated(leaf) and leaf.metadata.isdisjoint(MEANINGS):
            continue  # The user has said that plain numbers are meant.
        # What only the user's tags say, holds for the leaf in every layer.
        stated = None if meaning_of(stack.top.leaves[path]) else meaning_of(leaf)
        for event in (event for history in stack.histories(path) for event in history):
            assert event.layer.inner is not None
            meaning = meaning_of(event.layer.inner.leaves[event.change.source]) or stated
            if meaning is not None and not _keeps(event, meaning):
                yield (
                    f"{event.layer.name} changes the numbers{where([event.change.source])}, which "
                    f"are tagged {meaning.name}, so a network could not read them as that. Leave "
                    "them out of that wrapper, and scale in the policy, as sb3.make does."
                )


def _keeps(event: Event, meaning: SpecMetadata) -> bool:
    if event.change.effect <= Effect.STACKS:
        return True
    if meaning is SpecMetadata.NULLABLE and event.change.effect is Effect.SCALES:
        return True  # NaN stays NaN.
    # Ours keep each tag that holds, and what an unknown one does may well be meant.
    return event.layer.is_ours or (event.layer.entry.is_opaque and not event.layer.is_known)


def _is_harmless(damage: Damage, stack: Stack, leaves: Leaves, learner: Learner) -> bool:
    if damage.role is Role.MASK:
        space = single_action_space(stack.top.env)
        # The environment masks scores by itself, which is enough unless a policy misreads the leaf.
        is_enforced = isinstance(space, gym.spaces.Box) and packing_of(space).get("masked", False)
        may_be_misread = learner.masks_scores and (MASK_KEY,) in leaves
        # In a loop of the user's own, the mask may reach the policy in another way.
        is_own_loop = not (learner.has_rollout_buffer or learner.has_replay_buffer)
        if is_own_loop and all(map(_is_meant_as_plain, leaves.values())):
            return True
        return not learner.reads_mask_leaf or (is_enforced and not may_be_misread)
    is_lost = damage.cause is Cause.LOST and damage.role is not Role.IDLE
    return is_lost and all(map(_is_meant_as_plain, leaves.values()))


def _is_meant_as_plain(leaf: Spec) -> bool:
    return is_stated(leaf) and not role_of(leaf)


def _changed(stack: Stack, leaves: Leaves) -> Iterator[Damage]:
    """The first damage on each way that leads to the policy."""
    for path, leaf in leaves.items():
        # What only the user's tags say, holds for the leaf in every layer.
        stated = None if stack.top.role(path) else role_of(leaf)
        for history in stack.histories(path):
            damage = _first_damage(history, stated)
            if damage is None:
                continue
            is_plain = damage.role is Role.TEXT or (
                damage.role in (Role.PADDING, Role.LINKS) and damage.cause is Cause.LOST
            )
            if not (is_plain and _is_meant_as_plain(leaf)):
                yield damage


def _first_damage(history: list[Event], stated: Role | None) -> Damage | None:
    is_normalized = False
    for event in history:
        assert event.layer.inner is not None
        role = event.layer.inner.role(event.change.source) or stated
        if role is not None and (cause := _cause(event, role, is_normalized, stated)):
            return Damage(event.layer.name, role, cause, event.change.source)
        is_normalized |= role is not None and event.change.effect is Effect.STANDARDIZES
    return None


def _cause(event: Event, role: Role, is_normalized: bool, stated: Role | None) -> Cause | None:
    layer, effect = event.layer, event.change.effect
    is_labelled = (layer.role(event.path) or stated) is role
    if role in (Role.MASK, Role.IDLE):
        if effect is Effect.STANDARDIZES and is_labelled:
            return Cause.NORMALIZED_TWICE if is_normalized else None
        if layer.entry.is_opaque and role is Role.MASK:
            return None if holds_flags(layer.leaves[event.path]) else Cause.LOST
        return None if effect <= Effect.STACKS else Cause.LOST
    if effect is Effect.STACKS and role is not Role.TEXT:
        return Cause.STACKED
    if is_labelled:
        causes = {Effect.STANDARDIZES: Cause.NORMALIZED, Effect.SCALES: Cause.CHANGED}
        return causes.get(effect)
    if layer.entry.is_opaque:  # It may well be meant, as where it embeds the text itself.
        if effect is Effect.SCALES:
            return Cause.CHANGED
        return None if layer.is_ours else Cause.LOST
    return Cause.FLATTENED if role is Role.TEXT else Cause.LOST


def _dropped(stack: Stack) -> Iterator[Damage]:
    """A mask or an idle flag that is left out, and a padded value of which only a part is."""
    for layer in stack.layers[1:]:
        assert layer.inner is not None
        if layer.is_ours:  # The user has asked for it.
            continue
        kept = {change.source for changes in layer.changes.values() for change in changes}
        before = layer.inner.leaves
        for path in [path for path in before if path not in kept]:
            role = layer.inner.role(path)
            if role in (Role.MASK, Role.IDLE):
                yield Damage(layer.name, role, Cause.LOST, path)
            elif PADDED in before[path].meta and not layer.entry.is_opaque:
                yield from _remaining_parts(layer, _padded_value(path, before[path]), stack)


def _remaining_parts(layer: Layer, value: str | None, stack: Stack) -> Iterator[Damage]:
    """Those parts of a padded value that pass a layer, and reach the policy."""
    assert layer.inner is not None
    histories = (history for path in stack.top.leaves for history in stack.histories(path))
    for event in (event for history in histories for event in history if event.layer is layer):
        source = event.change.source
        role = layer.inner.role(source)
        if role and _padded_value(source, layer.inner.leaves[source]) == value:
            yield Damage(layer.name, role, Cause.CHANGED if event.path else Cause.LOST, source)


def _padded_value(path: _tree.Path, leaf: Spec) -> str | None:
    """What the keys of all parts of a leaf's padded value begin with."""
    inner = leaf.meta.get(PADDED)
    return None if inner is None else _tree.text(path).removesuffix(_tree.text(inner))


def _in_workers(base: Layer, leaves: Leaves) -> Iterator[Damage]:
    """Workers tell only their classes, so blame those for what was made there and is gone."""
    if not base.entry.has_workers:
        return
    makers = {"gym_specs.PadObservation": Role.PADDING, "gym_specs.EncodeText": Role.TEXT}
    asked = [kind for kind in known_wrapper_classes() if class_name(kind) in makers]
    made = [makers[class_name(kind)] for kind in classes_in_workers(base.env, asked) or ()]
    if packing_of(base.env.action_space).get("masked"):
        made.append(Role.MASK)
    # The user may have given a dropped tag again.
    present = {*map(base.role, base.leaves), *map(role_of, leaves.values())}
    gone = [role for role in made if role not in present]
    flags = [path for path in base.leaves if _tree.text(path).rpartition("/")[2] in MASKS]
    for kind in without_bases(classes_in_workers(base.env) or []) if gone else ():
        entry = match_class(kind).entry
        if is_ours(kind) or issubclass(entry, ActionEntry) or entry is Unknown:
            continue
        for role in gone:
            if role is Role.PADDING and flags and base.leaves[flags[0]].ndim > 1:
                yield Damage(kind.__name__, role, Cause.STACKED, flags[0])
            elif role is Role.MASK or not entry.keeps_labels:
                yield Damage(kind.__name__, role, Cause.LOST, ())


def _explained(
    wrapper: str, role: Role, cause: Cause, paths: list[_tree.Path], leaves: Leaves
) -> str:
    what = f"{role.value}{where(paths)}"
    if role is Role.IDLE:
        message = (
            f"{wrapper} leaves the flag of idle rows unreadable, so they would pass for real ones. "
            "Leave it out, or build the batch in another mode of autoreset."
        )
    elif cause is Cause.LOST:
        message = (
            f"{wrapper} drops {what}, or makes plain numbers of that, so "
            f"{_AS_PLAIN_NUMBERS[role]}. {_INSIDE} "
        )
        message += (
            "MaskablePPO needs no leaf: name it as algorithm=." if role is Role.MASK else _IF_MEANT
        )
    elif cause is Cause.NORMALIZED_TWICE:
        message = (
            f"A second {wrapper} scales {what} again, and allowed options then read as forbidden. "
            "Keep one of them, or leave the mask out of its norm_obs_keys."
        )
    elif cause is Cause.FLATTENED:
        message = (
            f"{wrapper} makes plain numbers of {what}, so they would get no embedding. Leave it "
            'out, or say that plain numbers are meant, with the tag "state" in tags=.'
        )
    elif cause is Cause.NORMALIZED:
        harm = f"VecNormalize would count the padding in its statistics, and scale {what}"
        if role is Role.TEXT:
            harm = f"VecNormalize would scale {what}, which an embedding then cannot look up"
        message = f"{harm}. {_IN_THE_POLICY}, and give VecNormalize {_spared(leaves)}."
    elif cause is Cause.STACKED:
        message = (
            f"{wrapper} stacks frames of padded leaves, {what}, in which a row is not the same "
            "element from one frame to the next. Let the environment show each element's history, "
            "or use a recurrent policy."
        )
    else:
        message = (
            f"{wrapper} has changed {what}, or has removed a part that belongs to them. {_INSIDE} "
            f"{_IN_THE_POLICY}."
        )
    return message


def _in_buffers(stack: Stack, leaves: Leaves, learner: Learner) -> Iterator[str]:
    """Where SB3 would store other values behind VecNormalize than the policy acted on."""
    declared = stack.top.declared  # The buffers have its dtypes.
    plain = [path for path in stack.vec_normalized if not role_of(leaves[path])]
    whole = [path for path in plain if _is_whole_numbers(_tree.get(declared, path))]
    if whole and learner.has_rollout_buffer:
        yield (
            f"VecNormalize makes fractions of the whole numbers{where(whole)}, and the buffer of "
            "PPO and its kin cuts those off, so they would learn from other values than they acted "
            f"on. {_IN_THE_POLICY} or with sb3.make, and give VecNormalize {_spared(leaves)}."
        )
    normalizers = [layer for layer in stack.layers if isinstance(layer.entry, VecNormalize)]
    if not (normalizers and learner.has_replay_buffer):
        return
    if cut := _cut_when_last(normalizers[-1]):  # Any environment may truncate by itself.
        yield (
            "DQN, SAC and their kin undo VecNormalize to store an episode's last observation, and "
            f"cut the whole numbers{where(cut)} to other ones, from which they would learn at "
            f"each time limit. {_IN_THE_POLICY} or with sb3.make, and give VecNormalize "
            f"{_spared(leaves)}. PPO and its kin take an image: pass algorithm= to policy_kwargs."
        )
    stored = leaf_shapes(normalizers[-1].declared)
    seen = {path: leaf._shape for path, leaf in leaves.items()}
    # With any other difference, SB3 raises an error itself.
    differs = stored != seen and stored.keys() == seen.keys()
    if differs and all(_broadcasts(stored[path], seen[path]) for path in seen):
        yield (
            "Behind VecNormalize, DQN, SAC and their kin would store one frame, repeated, where "
            "the policy saw a stack. Put VecNormalize outside VecFrameStack, or use sb3.make with "
            "frames=. PPO and its kin store it right: for those, pass algorithm= to policy_kwargs."
        )


def _cut_when_last(normalizer: Layer) -> list[_tree.Path]:
    """The leaves of whole numbers that it scales. An image in a Dict loses one level at most."""
    assert normalizer.inner is not None
    assert isinstance(normalizer.entry, VecNormalize)
    inner = normalizer.inner
    return [
        path
        for path in normalizer.entry.moments
        if _is_whole_numbers(inner.leaves[path]) and not inner.role(path)
        if not (path and is_image(inner.leaves[path]))
    ]


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) == len(to) and all(n in (1, m) for n, m in zip(shape, to, strict=True))


def _is_whole_numbers(leaf: Spec) -> bool:
    return isinstance(leaf, Numeric) and leaf.domain != "continuous"


def _spared(leaves: Leaves) -> str:
    """The argument with which VecNormalize scales only what it cannot harm."""
    keys = [
        path[0]
        for path, leaf in leaves.items()
        if path and isinstance(leaf, Numeric) and leaf.domain == "continuous"
        if not (role_of(leaf) or meaning_of(leaf))
    ]
    return f"norm_obs_keys={keys}" if keys else "norm_obs=False, since no norm_obs_keys are left"
