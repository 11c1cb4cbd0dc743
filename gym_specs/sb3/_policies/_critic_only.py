"""Which leaves ``critic_only=`` names."""

from __future__ import annotations

from collections.abc import Mapping

from gym_specs import _tree
from gym_specs._tree import Key
from gym_specs.nn._internal import Description
from gym_specs.pipeline import without_route
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.specs._internal import CRITIC_ONLY


def names_for_critic(leaves: Mapping[str, Description], given: Key | list[Key]) -> list[str]:
    """The names of the features that these keys name, that lie below them, or are marked."""
    features = {}
    for name, description in leaves.items():
        if "MASK" not in description["tags"]:
            features[name] = _tree.text(without_route(description)[1].own_path((name,)))
    named = {name for name in features if leaves[name]["meta"].get(CRITIC_ONLY)}
    for key in map(_tree.key_text, given if isinstance(given, (list, tuple, set)) else [given]):
        below = {name for name, own in features.items() if f"{own}/".startswith(f"{key}/")}
        if not below and key not in features:
            raise _tree.no_such_path(key, [name for name in features if name])
        named |= below or {key}
    if named == features.keys():
        raise ValueError(
            f"critic_only={sorted(named)} leaves the actor nothing to see. Name fewer."
        )
    if chosen_from := [name for name in named if SELECTED_BY in leaves[name]["meta"]]:
        raise ValueError(
            f"With selects=, the actor chooses from {chosen_from}, and so must see that. Take it "
            "out of critic_only=."
        )
    return sorted(named)
