"""What ``policy_kwargs`` refuses, since no policy of the algorithm would get it right."""

from __future__ import annotations

from collections.abc import Mapping

from gymnasium import spaces

from gym_specs import _tree
from gym_specs._host._masks import MASK_KEY
from gym_specs.convert._internal import packing_of, single_action_space, single_observation_space
from gym_specs.nn._internal import ActionLayout, Description
from gym_specs.pipeline import is_idle_flag
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.stack import Stack
from gym_specs.wrappers._internal import form_for, require_masking, segments_of

Leaves = Mapping[str, Description]


def check_algorithm(name: str, stack: Stack, leaves: Leaves) -> None:
    """Refuse an observation or a mask that an algorithm cannot take."""
    if name == "CrossQ" and isinstance(single_observation_space(stack.top.env), spaces.Dict):
        raise ValueError(f"CrossQ takes no Dict, got the keys {list(leaves)}. Use SAC or TQC.")
    selected = [key for key, leaf in leaves.items() if SELECTED_BY in leaf["meta"]]
    if "structure" in packing_of(single_action_space(stack.top.env)) and form_for(name) != "any":
        raise ValueError(
            f"{name} cannot obey this action's structure as it is. Pass algorithm={name} to adapt."
        )
    if _has_our_mask(stack):
        require_masking(name)
    elif selected and form_for(name) != "any" and name != "MaskablePPO":
        raise ValueError(
            f"{name} does not know selects=, and would choose the padding of {selected}. Use PPO "
            "with sb3.SpecPolicy, or forbid the padding with mask=."
        )


def users_mask(stack: Stack, leaves: Leaves) -> str | None:
    """The key of the mask that the user has tagged, if the action has options to forbid.

    :raises ValueError: if a leaf is called or tagged like a mask, and no policy would obey it.
    """
    tagged = [
        key
        for key, leaf in leaves.items()
        if "MASK" in leaf["tags"] and not is_idle_flag(leaf["meta"])
    ]
    stated = set(map(_tree.text, stack.top.stated))
    named = [
        key
        for key, leaf in leaves.items()
        if MASK_KEY in key.split("/") and leaf["guessed"] and key not in stated
    ]
    if _has_our_mask(stack) or not (tagged or named):
        return None
    action_space = single_action_space(stack.top.env)
    if not segments_of(action_space).choices:
        return None
    if not tagged:
        path = named[0].partition(MASK_KEY)[0] + MASK_KEY
        raise ValueError(
            f"{path!r} is named like an action mask, but is a feature that nothing obeys. Use "
            f'sb3.adapt(env, mask={path!r}), or sb3.make. If it is no mask, tag it "state". If '
            "MaskablePPO gets its masks from action_masks(), pass algorithm=MaskablePPO."
        )
    ActionLayout(single_observation_space(stack.top.env), action_space, leaves).require_obeyed()
    return tagged[0]


def _has_our_mask(stack: Stack) -> bool:
    """Whether the environment holds actions to a mask. A wrapper may hide that in its space."""
    is_recorded = packing_of(single_action_space(stack.top.env)).get("masked", False)
    return is_recorded or any(layer.entry.shows_mask for layer in stack.layers)
