"""The form of action that each algorithm takes, and what else is known of it."""

from __future__ import annotations

from reprlib import repr as brief

from torch.utils.weak import WeakIdKeyDictionary

from gym_specs.stack import Learner, Stack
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

# For each result of ``adapt``, the names that it was adapted for. The result may be the user's own
# environment, to which nothing is written.
_ADAPTED_FOR = WeakIdKeyDictionary()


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


def require_structure(algorithm: type | str | None, options: list[str]) -> None:
    """Refuse an algorithm that cannot obey these options of a structure."""
    name = name_of(algorithm)
    if form_for(name) == "any" or (form_for(name) == "multi_discrete" and "each=" not in options):
        return
    levels = ", and without num_intervals=" if form_for(name) == "multi_discrete" else ""
    others = "" if "each=" in options else " FactorizedDQN and MaskablePPO can too."
    raise ValueError(
        f"{name} cannot obey {' and '.join(options)}. Use PPO, A2C, TRPO or RecurrentPPO, with "
        f"sb3.make or sb3.SpecPolicy{levels}.{others}"
    )


def may_tune_entropy(algorithm: type | str | None) -> bool:
    """Whether it is one that does, or is not known."""
    return name_of(algorithm) in (None, *_ENTROPY_TUNERS)


def note_algorithm(adapted: object, algorithm: type | str | None) -> None:
    """Remember for whom an environment was adapted."""
    _ADAPTED_FOR.setdefault(adapted, set()).add(name_of(algorithm))


def adapted_for(stack: Stack) -> str | None:
    """The algorithm that ``adapt`` was given for a stack in this process, if that tells.

    FactorizedDQN does not, since PPO gets its levels under that name.
    """
    names = {name for layer in stack.layers for name in _ADAPTED_FOR.get(layer.env, ())}
    return names.pop() if len(names) == 1 and "FactorizedDQN" not in names else None


def learner_for(name: str | None) -> Learner:
    """How the algorithm of this name treats observations."""
    if name is None:
        return Learner()
    is_off_policy = FORMS[name] == "box" or name in Q_LEARNERS
    return Learner(
        has_rollout_buffer=not is_off_policy,
        has_replay_buffer=is_off_policy,
        reads_mask_leaf=name != "MaskablePPO",
        masks_scores=FORMS[name] == "any",
    )


def require_masking(name: str | None) -> None:
    """Refuse an algorithm of which no policy obeys ``mask=``."""
    if name in ("DQN", "QRDQN"):
        raise ValueError(
            f"{name} cannot obey a mask: it explores, and takes its maximum, over all actions. Use "
            "sb3.FactorizedDQN, which takes DQN's arguments. For a learner of your own that "
            'obeys masks, give adapt the name, as algorithm="DQN", and policy_kwargs '
            "algorithm=sb3.FactorizedDQN."
        )
    if name == "CrossQ":
        raise ValueError(
            "CrossQ takes no Dict, and with a mask every observation is one. Use SAC or TQC."
        )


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
