"""What to tell the user whose wrappers harm the structure of an observation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gym_specs import _tree
from gym_specs._arrays import Shape
from gym_specs._tree import where
from gym_specs.convert import from_space
from gym_specs.convert._internal import (
    AnyEnv,
    is_sb3,
    normalized_paths,
    single_observation_space,
    vec_layers,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, leaf_shapes
from gym_specs.wrappers._structure._survey import Harm, Survey
from gym_specs.wrappers._structure._table import Fate, Structure, structure_of

_IN_THE_POLICY = 'Scale in the policy, with policy_kwargs(env, scaler="auto")'
_INSIDE = "Put that wrapper inside sb3.adapt, or leave it out."
_AS_PLAIN_NUMBERS = {
    Structure.MASK: "only MaskablePPO and a score Box can still obey it",
    Structure.PADDING: "the padding counts as data",
    Structure.LINKS: "no message passes along them",
    Structure.TEXT: "they get no embedding",
}


class Verdict(NamedTuple):
    """A problem with a stack of wrappers, and the way on. It is fatal if no policy can learn."""

    message: str
    is_fatal: bool


def verdicts(env: AnyEnv, spec: Spec, survey: Survey) -> Iterator[Verdict]:
    """All that a policy cannot read, if it takes ``spec`` for what ``env`` shows."""
    leaves = dict(_tree.leaves(spec))
    groups: dict[tuple[str, Structure, Fate], list[_tree.Path]] = {}
    for harm in survey.harms:
        if harm.fate is not Fate.BROKEN or _reaches_the_policy(harm, leaves):
            groups.setdefault(harm[:3], []).append(harm.path)
    for (wrapper, structure, fate), paths in groups.items():
        what = f"{structure.value}{where(paths)}"
        if structure is Structure.IDLE:
            yield Verdict(_why_not_around_idle_rows(wrapper), is_fatal=True)
        elif fate is Fate.BROKEN:
            yield Verdict(_why_broken(wrapper, structure, what, leaves), is_fatal=True)
        elif fate is Fate.CENTRED:
            message = f"A second {wrapper} scales {what} again, and allowed options then read as "
            yield Verdict(f"{message}forbidden. Keep one of them.", is_fatal=False)
        else:
            message = f"{wrapper} drops {what}, or makes plain numbers of that"
            yield Verdict(
                f"{message}, so {_AS_PLAIN_NUMBERS[structure]}. {_INSIDE}", is_fatal=False
            )
    yield from _about_buffers(env, leaves)


def _about_buffers(env: AnyEnv, leaves: dict[_tree.Path, Spec]) -> Iterator[Verdict]:
    """Where SB3 would store other values behind VecNormalize than the policy acted on."""
    normalized = normalized_paths(env)
    declared = from_space(single_observation_space(env))  # The buffers have its dtypes.
    plain = [path for path, leaf in leaves.items() if path in normalized and not structure_of(leaf)]
    if whole := [path for path in plain if _is_whole_numbers(_tree.get(declared, path))]:
        yield Verdict(
            f"VecNormalize makes fractions of the whole numbers{where(whole)}, and the buffer of "
            "PPO and its kin cuts those off, so they learn from other values than they acted on. "
            f"DQN and SAC do not. {_IN_THE_POLICY}, and give VecNormalize {_spared(leaves)}.",
            is_fatal=False,
        )
    normalize = next((w for w in vec_layers(env) if is_sb3(w, "VecNormalize")), None)
    stored = {} if normalize is None else leaf_shapes(from_space(normalize.observation_space))
    seen = {path: leaf._shape for path, leaf in leaves.items()}
    # With any other difference, SB3 raises an error itself.
    differs = stored != seen and stored.keys() == seen.keys()
    if differs and all(_broadcasts(stored[path], seen[path]) for path in seen):
        yield Verdict(
            "Behind VecNormalize, DQN, SAC and their kin store one frame, repeated, where the "
            "policy saw a stack. PPO does not. Put VecNormalize outside VecFrameStack.",
            is_fatal=False,
        )


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) == len(to) and all(n in (1, m) for n, m in zip(shape, to, strict=True))


def _reaches_the_policy(harm: Harm, leaves: dict[_tree.Path, Spec]) -> bool:
    """A later wrapper may have left the leaf out, and text may be tagged as plain numbers."""
    if harm.structure is Structure.IDLE:
        return True
    if () in leaves:
        return structure_of(leaves[()]) is harm.structure
    if harm.structure is Structure.TEXT:
        return harm.path in leaves and structure_of(leaves[harm.path]) is Structure.TEXT
    return harm.path in leaves


def _why_not_around_idle_rows(wrapper: str) -> str:
    if wrapper == "VecMonitor":
        return (
            "VecMonitor would count each idle row as an episode. Leave it out: the VecEnv of "
            "sb3.adapt reports the real ones itself."
        )
    return (
        f"{wrapper} leaves the flag of idle rows unreadable, so they would pass for real ones. "
        "Leave it out, or build the batch in another mode of autoreset."
    )


def _why_broken(
    wrapper: str, structure: Structure, what: str, leaves: dict[_tree.Path, Spec]
) -> str:
    if wrapper == "VecNormalize":
        harm = f"VecNormalize would count the padding in its statistics, and scale {what}"
        if structure is Structure.TEXT:
            harm = f"VecNormalize would scale {what}, which an embedding then cannot look up"
        return f"{harm}. {_IN_THE_POLICY}, and give VecNormalize {_spared(leaves)}."
    if "FrameStack" in wrapper:
        return (
            f"{wrapper} stacks frames of padded leaves, {what}, in which a row is not the same "
            "element from one frame to the next. Let the environment show each element's history, "
            "or use a recurrent policy."
        )
    return (
        f"{wrapper} has changed {what}, or has removed a part that belongs to them. {_INSIDE} "
        f"{_IN_THE_POLICY}."
    )


def _is_whole_numbers(leaf: Spec) -> bool:
    return isinstance(leaf, Numeric) and leaf.domain != "continuous"


def _spared(leaves: dict[_tree.Path, Spec]) -> str:
    """The argument with which VecNormalize scales only what it cannot harm."""
    keys = [
        path[0]
        for path, leaf in leaves.items()
        if path and isinstance(leaf, Numeric) and leaf.domain == "continuous"
        if not structure_of(leaf)
    ]
    return f"norm_obs_keys={keys}" if keys else "norm_obs=False, since no norm_obs_keys are left"
