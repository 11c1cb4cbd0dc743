"""What stock SB3 would refuse or misread, each with the lines of code that fix it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
from torch import nn

from gym_specs import _tree, stack
from gym_specs._host._masks import MASK_KEY, METHOD, has_options, method_without_arguments
from gym_specs.convert import action_spec
from gym_specs.convert._internal import declared_spec, holds_strings, is_stated, plain_space
from gym_specs.pipeline import IMAGES, is_flat, rule_for
from gym_specs.pipeline.padding import example_argument, leaf_locations, levels
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    NATURE_SIDE,
    Numeric,
    holds_bytes,
    innermost,
    is_image,
    is_small_image,
    looks_like_image,
    spec_parts,
    varies,
)
from gym_specs.wrappers._adapt._action_findings import action_findings, action_keywords, as_code
from gym_specs.wrappers._adapt._algorithms import known_name

_MOST_CHANNELS = 16

_ADAPT = "env = sb3.adapt(env)"
_POLICY = 'PPO("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env))'


class Finding(NamedTuple):
    """A problem at one place, and lines of code of which each would fix it."""

    where: str
    problem: str
    fixes: list[str]


def _where(path: _tree.Path) -> str:
    return _tree.text(("observation", *path))


def refusal(path: _tree.Path, leaf: Spec) -> Finding | None:
    """A leaf that no wrapper of ours can hand to SB3."""
    parts = (part for _, part in leaf_locations(leaf))
    foreign = next((p for p in parts if p.dtype is None and not holds_strings(p)), None)
    if foreign is None:
        return None
    key = f", key={_tree.text(path)!r}" if path else ""
    drop = f"[{_tree.text(path)!r}]" if path else "..."
    fixes = [f"env = sb3.adapt(env, drop={drop})", f"env = MapObservation(env, to_array{key})"]
    verb = "is" if foreign is leaf else "holds"
    problem = f"SB3 stores arrays of a fixed shape, and this {verb} a {type(foreign).__name__}."
    if not path:
        return Finding(
            _where(path), f"{problem} It is all there is, so drop= cannot help.", fixes[1:]
        )
    return Finding(_where(path), problem, fixes)


def doubt(path: _tree.Path, leaf: Spec) -> Finding | None:
    """A leaf without a tag, whose guessed one may well be wrong."""
    if varies(leaf):
        for node in innermost(leaf, spec_parts):
            if found := doubt((*path, *node.short_path), node.part):
                return found
        return None
    if is_stated(leaf):
        return None
    if is_small_image(leaf):
        problem = "is taken for PIXELS, but is so small that it may be a symbolic grid"
    elif not is_image(leaf) and holds_bytes(leaf) and leaf.ndim in (2, 4):
        problem = "is taken for STATE, but may be an image or a stack of frames"
    elif not is_image(leaf) and _is_shaped_like_image(leaf):
        problem = "is taken for STATE, but may be an image"
    else:
        return None
    tags = ({_tree.text(path): tag} if path else tag for tag in ("state", "pixels"))
    fixes = [f"env = sb3.adapt(env, tags={tag!r})" for tag in tags]
    return Finding(_where(path), f"The shape {leaf._shape} {problem}.", fixes)


def _is_shaped_like_image(leaf: Spec) -> bool:
    """Whether numbers that SB3 would flatten have a height and a width, as a depth image has."""
    if not isinstance(leaf, Numeric) or leaf.ndim not in (2, 3):
        return False
    *channels, short_side, _ = sorted(leaf.shape)
    return short_side >= NATURE_SIDE and all(count <= _MOST_CHANNELS for count in channels)


def _misreading(path: _tree.Path, leaf: Spec) -> Finding | None:
    rule = rule_for(leaf)
    if rule and (problem := rule.problem(leaf)):
        fix = f"{_ADAPT}; {_POLICY}" if rule is IMAGES else _ADAPT
    elif is_image(leaf) and not looks_like_image(leaf):
        problem, fix = "SB3 would flatten this image, and not scale it.", _POLICY
    elif is_small_image(leaf):
        problem, fix = f"SB3's CNN fails on an image with a side under {NATURE_SIDE}.", _POLICY
    else:
        return None
    return Finding(_where(path), problem, [fix])


def _unpadded(path: _tree.Path, leaf: Spec) -> Finding | None:
    if not varies(leaf) or refusal(path, leaf):
        return None
    problem = f"SB3 stores arrays of a fixed shape, and this is a {type(leaf).__name__}."
    bounded = [level for _, level in levels(leaf)]
    if not bounded:
        return Finding(_where(path), problem, [f"{_ADAPT}; {_POLICY}"])
    argument = example_argument(_tree.text(path), bounded[0])
    return Finding(_where(path), problem, [f"env = sb3.adapt(env, {argument}); {_POLICY}"])


def _bad_name(path: _tree.Path, leaf: Spec) -> Finding | None:
    try:
        nn.ModuleDict({_tree.text(path): nn.Identity()} if path else {})
    except KeyError:
        return Finding(_where(path), "SB3 names a module after this key, which fails.", [_POLICY])
    return None


def _empty(path: _tree.Path, leaf: Spec) -> Finding | None:
    if not is_empty(leaf):
        return None
    return Finding(_where(path), "SB3's predict fails on a Box without elements.", [_ADAPT])


def is_empty(leaf: Spec) -> bool:
    return isinstance(leaf, Numeric) and 0 in leaf._shape


def unused_mask(env: gym.Env) -> Finding | None:
    """A leaf that is named like an action mask, and that nothing would obey."""
    if method_without_arguments(env, METHOD) or not has_options(plain_space(action_spec(env))):
        return None
    for path, node in _tree.nodes(declared_spec(env)):
        if path[-1:] == (MASK_KEY,) and not is_stated(node):
            name = _tree.text(path)
            fixes = [
                f"env = sb3.adapt(env, {o})"
                for o in (f"mask={name!r}", f"tags={{{name!r}: 'state'}}")
            ]
            problem = "This is named like an action mask, but is a feature that nothing obeys."
            return Finding(_where(path), problem, fixes)
    return None


def findings(env: gym.Env, algorithm: str | None = None) -> Iterator[Finding]:
    wrapped = stack.read(env)
    observation, action = wrapped.spec, action_spec(env)
    for problem in stack.problems(wrapped, observation, stack.Learner()):
        yield Finding("observation", problem, [])
    if mask := unused_mask(env):
        yield mask
    if not is_flat(observation):
        yield Finding("observation", "SB3 takes one Box or one level of string keys.", [_ADAPT])
    for path, leaf in _tree.leaves(observation):
        checks = (refusal, _unpadded, doubt, _empty, _misreading, _bad_name)
        yield from filter(None, (check(path, leaf) for check in checks))
    for message, fixes in action_findings(action, algorithm):
        yield Finding("action", message, fixes)


def make_line(
    env: gym.Env,
    env_id: str,
    algorithm: str | None,
    num_intervals: int | list[int] | None,
    max_length: object,
    more: list[str],
) -> str | None:
    """The call of ``sb3.make`` with the keywords that it needs, or None if none would do."""
    observation, algorithm = stack.read(env).spec, known_name(algorithm or "PPO")
    keywords = action_keywords(action_spec(env), algorithm, num_intervals)
    foreign = [path for path, leaf in _tree.leaves(observation) if refusal(path, leaf)]
    if keywords is None or () in foreign:
        return None
    if foreign:
        keywords.append(f"drop={list(map(_tree.text, foreign))}")
    if max_length is not None:
        keywords.append(f"max_length={max_length!r}")
    else:
        keywords += [example_argument(*level) for level in levels(observation)][:1]
    return f"model = sb3.make({', '.join([as_code(algorithm), repr(env_id), *keywords, *more])})"
