"""What is known of each class of wrapper, and how the entry for a given wrapper is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np

from gym_specs._host._spaces import Config
from gym_specs._host._structure import Structure
from gym_specs._tree import Path, Value
from gym_specs.convert._internal import class_name
from gym_specs.pipeline import Step
from gym_specs.pipeline.actions import MaskTranslation
from gym_specs.specs import Spec
from gym_specs.stack._masks import MaskSource

# The methods through which a wrapper can change an observation or an action.
_CONVERSIONS = ("step", "reset", "observation", "action", "step_async", "step_wait")
_VECTOR_CONVERSIONS = ("step", "reset", "observations", "actions")
_GAME_CONVERSIONS = ("step", "reset", "observe", "last")

Statistics = dict[str, np.ndarray]


class Entry:
    """What one class of wrapper does to observations and actions. This base changes neither.

    A subclass gives the wrapper's *steps*, from which follows what it does to tags, masks and
    padding. For export's self-check it also runs the wrapper's own conversions, in :meth:`observe`
    and :meth:`act`. Only :meth:`restore` and :meth:`freeze` change the wrapper, and nothing here
    reaches its environment.

    :param env: the wrapper.
    :param spec: the observations that really reach it, whatever the space inside says.
    """

    #: Whether an agent must reproduce it.
    converts = False
    #: Whether SB3 adds it by itself, and a policy's ``predict`` does the same.
    is_automatic: ClassVar[bool] = False
    #: Whether its steps do not tell which leaves it changes, so that only its spaces do.
    is_opaque: ClassVar[bool] = False
    #: Whether its steps are a user's functions, which no file can hold.
    is_users: ClassVar[bool] = False
    #: Whether the leaves that it passes on keep their tags in its space.
    keeps_labels: ClassVar[bool] = False
    #: Whether it gives each leaf the dtype of its space, as a vector environment does.
    narrows: ClassVar[bool] = False
    #: Whether its environments live in other processes.
    has_workers: ClassVar[bool] = False
    #: Whether :meth:`observe` shows the actions that :meth:`act` was given.
    shows_actions: ClassVar[bool] = False
    #: Whether it adds the action mask to the observation, and holds actions to it.
    shows_mask: ClassVar[bool] = False
    #: Whether it writes its observation space over that of the environment inside.
    overwrites_space: ClassVar[bool] = False

    def __init__(self, env: Any, spec: Spec) -> None:
        self.env, self.spec = env, spec

    def read_observation_steps(self) -> Sequence[Step]:
        """From the inner environment's observation to the wrapper's."""
        return ()

    def read_action_steps(self) -> Sequence[Step]:
        """From the inner environment's action to the wrapper's, so that an agent decodes."""
        return ()

    @cached_property
    def observation_steps(self) -> tuple[Step, ...]:
        """They are read once, with a copy of any statistics."""
        return tuple(self.read_observation_steps())

    @cached_property
    def action_steps(self) -> tuple[Step, ...]:
        """They are read once, with a copy of any statistics."""
        return tuple(self.read_action_steps())

    def observe(self, observation: Value, is_first: bool) -> Value:
        """What the wrapper itself makes of one observation, which may start an episode."""
        return observation

    def act(self, action: Value, is_first: bool) -> Value:
        """What the wrapper itself makes of one action, which may be an episode's first."""
        return action

    def set_mask(self, allowed: np.ndarray) -> None:
        """Tell those two conversions the flags of the action mask."""

    def set_shown(self, shown: Value) -> None:
        """Tell :meth:`act` the policy's observation that the action answers."""

    def check(self) -> None:
        """Raise if the steps are not to be trusted. Only export asks."""

    def progress(self) -> Progress | None:
        """How far its statistics are, or None if it has none."""
        return None

    def settings(self) -> Config:
        """What it does apart from its statistics, as JSON data. Saved models hold this."""
        return {
            "observation": [step.to_config() for step in self.observation_steps],
            "action": [step.to_config() for step in self.action_steps],
        }

    def statistics(self) -> Statistics:
        """A copy of what it has learned of observations or rewards, or was given."""
        return {}

    def fixed_statistics(self) -> Statistics:
        """Those that it was given and does not learn, so that they count as arguments."""
        progress = self.progress()
        is_fixed = progress is not None and not (progress.learns or progress.is_blank)
        return self.statistics() if is_fixed else {}

    def restore(self, statistics: Statistics) -> None:
        """Give the wrapper itself the statistics of one with the same settings."""

    def freeze(self) -> None:
        """For evaluation: let the wrapper itself learn nothing, and pass rewards on unscaled."""

    def mask_source(self) -> MaskSource | None:
        """Where it finds the environment's action mask, if it looks for one."""
        return None

    def mask_translation(self) -> MaskTranslation | None:
        """How it turns the masks of the inner action into those of its own, if it does."""
        return None

    def structure(self) -> Structure | None:
        """The structure that it holds actions to, if it does."""
        return None

    def weights(self) -> Path | None:
        """The path of the inner action at which it gives weights that sum to 1, if it does."""
        return None

    def corrected(self, declared: Spec, inner: Spec) -> Spec:
        """What it shows, where its space is known to say otherwise."""
        return declared

    @staticmethod
    def original_space(env: Any, space: gym.Space) -> gym.Space:
        """What a space was before the wrapper overwrote it."""
        return space

    @staticmethod
    def single_wrappers(env: Any) -> list[gym.Env]:
        """For a vector wrapper: those that it applies to every row, from the outside in."""
        return []

    @staticmethod
    def members(env: Any) -> Sequence[Any]:
        """For what holds environments: those of them that this process has."""
        return ()


class Progress(NamedTuple):
    """How far the statistics of a wrapper are."""

    # Whether the next observation will change them.
    learns: bool
    # Whether they are still those of a new wrapper.
    is_blank: bool
    # Whether they are those of one reset, and so of no training.
    has_only_reset: bool = False


class ObservationEntry(Entry):
    """For a wrapper whose ``observation`` method keeps no state."""

    converts = True

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.env.observation(observation)


class ActionEntry(Entry):
    """For a wrapper whose ``action`` method keeps no state."""

    converts = True

    def act(self, action: Value, is_first: bool) -> Value:
        return self.env.action(action)


class Unknown(Entry):
    """For a wrapper that has no entry. Training goes by its spaces, and export refuses it."""

    converts = is_opaque = True


EntryClass = TypeVar("EntryClass", bound=type[Entry])
_ENTRIES: dict[type | str, type[Entry]] = {}


def entry_of(*kinds: type | str) -> Callable[[EntryClass], EntryClass]:
    """Make a class the entry of these wrappers. ``"package.Class"`` names one without an import."""

    def register(entry: EntryClass) -> EntryClass:
        _ENTRIES.update(dict.fromkeys(kinds, entry))
        return entry

    return register


def _registered(kind: type) -> type[Entry] | None:
    return _ENTRIES.get(kind) or _ENTRIES.get(class_name(kind))


class Match(NamedTuple):
    """The entry for a class of wrapper."""

    entry: type[Entry]
    # The class for which it was registered, or without an entry the one that converts.
    kind: type
    # False if the wrapper overrides a conversion, so that the entry is only a good guess.
    is_exact: bool


def match_class(own: type, is_trusted: bool = False) -> Match:
    """The entry of the nearest class that has one. A trusted class's overrides are ignored."""
    entry, entry_kind, overriding = Entry, own, None
    covered: set[type] = set()  # An entry speaks for the bases of its class, but no second parent.
    for kind in own.__mro__:
        if kind in covered:
            continue
        if (found := _registered(kind)) is not None:
            covered.update(kind.__mro__)
            if entry is Entry:
                entry, entry_kind = found, kind
            elif found.converts:
                overriding = overriding or kind
        elif not (is_trusted or _only_adds_checks(kind)) and _has_conversions(vars(kind), kind):
            overriding = overriding or kind
    if overriding is not None and entry is Entry:
        return Match(Unknown, overriding, is_exact=False)
    return Match(entry, entry_kind, is_exact=overriding is None)


def match(env: object, ignore: tuple[type, ...] = ()) -> Match:
    """As :func:`match_class`, for a wrapper whose methods may have been patched."""
    is_trusted = isinstance(env, ignore)
    found = match_class(type(env), is_trusted)
    if is_trusted or not _has_conversions(vars(env), type(env)):
        return found
    return Match(Unknown if found.entry is Entry else found.entry, type(env), is_exact=False)


def is_ours(kind: type) -> bool:
    """Whether this package defines a class."""
    return class_name(kind).startswith("gym_specs.")


def _only_adds_checks(kind: type) -> bool:
    """Our own subclasses of a shell convert by its pipeline."""
    return is_ours(kind) and any(is_ours(base) and _registered(base) for base in kind.__mro__)


def _has_conversions(members: Mapping[str, object], kind: type) -> bool:
    """Whether the members of a class, or of one of its objects, define a conversion."""
    names: tuple[str, ...] = (
        _VECTOR_CONVERSIONS if issubclass(kind, gym.vector.VectorEnv) else _CONVERSIONS
    )
    if any(class_name(base) == "pettingzoo.AECEnv" for base in kind.__mro__):
        names = _GAME_CONVERSIONS
    return any(name in members and not _is_data(members[name]) for name in names)


def _is_data(member: object) -> bool:
    """AsyncVectorEnv, for one, keeps an array as ``observations``."""
    return not (callable(member) or hasattr(member, "__get__"))
