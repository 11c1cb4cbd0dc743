"""What a policy reads from its spaces: the layout of the action, and where the mask is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

from gymnasium import Space

from gym_specs import _config, _tree, specs
from gym_specs._arrays import Array
from gym_specs._host._forks import Branches, Fork
from gym_specs._host._masks import MASK_KEY
from gym_specs._host._structure import Structure
from gym_specs._tree import Key, Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import labels_of, packing_of
from gym_specs.nn._actions._forms import BoxForm, Form, IndexForm
from gym_specs.nn._actions._selector import Selection
from gym_specs.nn._actions._span import Span
from gym_specs.nn._inputs._observation import Description
from gym_specs.pipeline import is_idle_flag
from gym_specs.pipeline.actions import OPTIONS
from gym_specs.pipeline.padding import PADDED
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, holds_indices
from gym_specs.wrappers._internal import segments_of


class ActionLayout:
    """The segments of an adapted action space, and the observation leaf that masks them.

    SB3's vector wrappers drop the tags of observation leaves but keep the action space, so the
    action space also records whether there is a mask.
    """

    # The key of the mask in the observation.
    key: Key = MASK_KEY
    # The leaves that the user has tagged MASK, for an action that has choices and no ``mask=``.
    tagged: tuple[str, ...] = ()
    _has_unusable_tags = False
    structure: Structure | None = None
    # Those of each OneOf. Models of 0.3.0 have none, and count every branch.
    _forks: tuple[Fork, ...] = ()

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        descriptions: Mapping[str, Description] | None = None,
    ) -> None:
        self.segments, self.shape = segments_of(action_space), action_space.shape or ()
        packing = packing_of(action_space)
        self._forks = tuple(Fork(*fork) for fork in packing.get("forks", ()))
        if "structure" in packing:
            self.structure = Structure.from_config(packing["structure"])
        self.is_box = isinstance(from_space(action_space), Numeric)
        observation = from_space(observation_space)
        leaf = observation.get(MASK_KEY) if isinstance(observation, specs.Composite) else None
        is_tagged = leaf is not None and specs.SpecMetadata.MASK in leaf.metadata
        is_ours = packing.get("masked", False)
        self.has_mask_leaf = is_tagged or is_ours
        # A wrapper that rebuilds a Box of scores hides its choices from the policy. The environment
        # still applies the mask to those scores.
        self.is_masked = self.has_mask_leaf and self.segments.choices > 0
        if self.is_masked and not _holds_stacked_masks(leaf, self.flags):
            raise ValueError(
                f"Expected the leaf {MASK_KEY!r} with {self.flags} flags for "
                f"{action_space}, got {observation_space}. Call sb3.adapt(env, mask=...) after "
                "any wrapper that flattens or filters the observation, or changes the action."
            )
        if not is_ours and self.segments.choices:
            self._find_users_mask(observation, descriptions or {})

    @cached_property
    def flags(self) -> int:
        """The number of flags in a mask."""
        return self.segments.slots if self.structure is None else self.structure.width

    @cached_property
    def form(self) -> Form:
        """How the action space writes an action."""
        return (BoxForm if self.is_box else IndexForm)(self.segments, self.shape)

    @cached_property
    def free(self) -> Span:
        """The segments that no structure names, or only as parents. They are drawn first."""
        structure, named = self.structure, set[int]()
        if structure is not None:
            named = {*structure.parents, *structure.distinct, *structure.entry_segments}
        return Span(self.segments, (n for n in range(len(self.segments.sizes)) if n not in named))

    @cached_property
    def branches(self) -> Branches | None:
        """Those of the free segments, among which every OneOf is."""
        at = {segment: position for position, segment in enumerate(self.free.members)}
        forks = [Fork(at[segment], at[branch], option) for segment, branch, option in self._forks]
        return Branches(self.free.segments, forks) if forks else None

    def check_selections(self, selections: list[Selection]) -> None:
        """Refuse elements that were tied to the choices of another action than this."""
        sizes = dict(enumerate(self.segments.sizes.tolist()))
        for found in selections:
            options = found.meta.get(OPTIONS, [found.length] * len(found.segments))
            if [sizes.get(segment) for segment in found.segments] != list(options):
                raise ValueError(
                    "A wrapper has changed the action since selects= tied it to "
                    f"{found.mask or 'some rows'!r}. Call sb3.adapt after that wrapper."
                )

    def _find_users_mask(self, observation: Spec, descriptions: Mapping[str, Description]) -> None:
        """Use a leaf that the user has tagged MASK, in the space or in ``policy_kwargs``."""
        tagged = {}
        for path, leaf in _tree.leaves(observation):
            labels = descriptions.get(_tree.text(path), labels_of(leaf))
            is_the_users = not (PADDED in leaf.meta or is_idle_flag(labels["meta"]))
            if len(path) == 1 and "MASK" in labels["tags"] and is_the_users:
                tagged[path[0]] = leaf
        self.tagged = tuple(map(str, tagged))
        if len(tagged) == 1 and not self.has_mask_leaf and self.structure is None:
            ((key, leaf),) = tagged.items()
            slots = self.segments.slots
            is_flags = not holds_indices(leaf)
            if is_flags and (leaf.shape.numel() == slots or _holds_stacked_masks(leaf, slots)):
                self.key, self.is_masked = key, True
        self._has_unusable_tags = len(tagged) > int(self.is_masked)

    def require_obeyed(self) -> None:
        """Refuse tagged masks that would be hidden and not obeyed. A saved model may have such."""
        if self._has_unusable_tags:
            raise ValueError(
                f"The leaves {list(self.tagged)} are tagged MASK, and would be hidden but not "
                f"obeyed: that takes one leaf of {self.segments.slots} flags. Name the mask in "
                "sb3.adapt(env, mask=...), and leave out with drop= what is none."
            )

    def allowed(self, observation: Value) -> Array | None:
        """The mask in a batch of observations, from the newest stacked frame, or None."""
        if not self.is_masked:
            return None
        leaf = observation[self.key]
        rows = leaf.reshape(leaf.shape[0], math.prod(leaf.shape[1:]))
        return rows[:, -self.flags :] > 0

    def checked_ordinal(self, ordinal: bool) -> bool:
        """Check the option ``ordinal=``, which needs a discrete choice in the action."""
        if _config.flag("ordinal", ordinal) and not self.segments.choices:
            raise ValueError(
                "ordinal=True orders the options of choices, and this action has none. Give the "
                "numbers levels with sb3.adapt(env, algorithm=sb3.FactorizedDQN), whose form PPO "
                "takes too."
            )
        return bool(ordinal)


def _holds_stacked_masks(leaf: Spec | None, flags: int) -> bool:
    """Whether a leaf's last axis holds one or more masks of ``flags`` flags each."""
    return leaf is not None and leaf.ndim > 0 and leaf.shape[-1] % flags == 0
