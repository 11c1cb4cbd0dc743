"""The form of action that each algorithm takes."""

from __future__ import annotations

from reprlib import repr as brief

from gym_specs.wrappers._action_forms import Form

# By name, so that sb3-contrib need not be installed.
FORMS: dict[str, Form] = {
    "PPO": "any",
    "A2C": "any",
    "TRPO": "any",
    "RecurrentPPO": "any",
    "SAC": "box",
    "TD3": "box",
    "DDPG": "box",
    "TQC": "box",
    "CrossQ": "box",
    "DQN": "discrete",
    "QRDQN": "discrete",
    "FactorizedDQN": "multi_discrete",
    "MaskablePPO": "multi_discrete",
}
Q_LEARNERS = ("DQN", "QRDQN", "FactorizedDQN")
_ENTROPY_TUNERS = ("SAC", "TQC", "CrossQ")
_PACKAGES = ("stable_baselines3", "sb3_contrib", "gym_specs")


def known_name(name: str) -> str:
    """The table's spelling of a name in any case."""
    for known in FORMS:
        if known.lower() == name.lower():
            return known
    raise ValueError(f"Unknown algorithm {brief(name)}. Use one of {', '.join(FORMS)}.")


def form_for(algorithm: type | str | None) -> Form:
    """The form of action that an algorithm takes."""
    name = name_of(algorithm)
    return "any" if name is None else FORMS[name]


def may_tune_entropy(algorithm: type | str | None) -> bool:
    """Whether it is one that does, or is not known."""
    return name_of(algorithm) in (None, *_ENTROPY_TUNERS)


def name_of(algorithm: type | str | None) -> str | None:
    """The table's name for a name, or for the most specific base of a class that it has."""
    if algorithm is None:
        return None
    if isinstance(algorithm, str):
        return known_name(algorithm)
    for base in algorithm.__mro__ if isinstance(algorithm, type) else ():
        if base.__name__ in FORMS and base.__module__.partition(".")[0] in _PACKAGES:
            return base.__name__
    raise TypeError(
        f"algorithm= takes a class or its name, got {brief(algorithm)}. Give one of "
        f"{', '.join(FORMS)}, a subclass, or the one whose actions are like your algorithm's."
    )
