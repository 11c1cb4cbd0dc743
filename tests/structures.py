"""Environments whose actions have a structure, with their rules written out in plain Python."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiDiscrete

MOST = 3
ITEMS = spaces.Sequence(Box(-1, 1, (2,)))
PARENTS = {
    "chain": {"b": ["a"], "c": ["b"]},
    "siblings": {"b": ["a"], "c": ["a"]},
    "both": {"b": ["a"], "c": ["b", "a"]},
    "backwards": {"b": ["c"], "a": ["b"]},
}


class Rules:
    """An action space with its masks.

    :param chain: a key of ``PARENTS``, or "all", for the choices a, b and c.
    :param picks: "array" or "keys", for two distinct choices.
    :param each: "axis", "sequence", "stacked" or "numbers", for the part "orders".
    :param selects: whether "a" and the picks choose an item, or one more plain option.
    """

    def __init__(
        self,
        chain=None,
        picks=None,
        each=None,
        *,
        one_of=False,
        speed=False,
        selects=False,
        masked=True,
    ):
        self.chain, self.picks, self.each = chain, picks, each
        self.selects, self.masked = selects, masked
        parts, self.options = [], {"max_length": MOST, "mask": "legal" if masked else None}
        self.parents, selecting = {}, []
        if chain:
            parts += [("a", Discrete(MOST + 1)), ("b", Discrete(2, start=5)), ("c", Discrete(3))]
            self.parents = PARENTS.get(chain, {})
            self.options["depends"] = "all" if chain == "all" else dict(self.parents)
            selecting.append("a")
        if picks == "array":
            parts.append(("picks", MultiDiscrete([MOST + 1] * 2)))
            self.options["distinct"] = ["picks"]
        elif picks:
            parts += [("first", Discrete(MOST + 1)), ("second", Discrete(MOST + 1))]
            self.options["distinct"] = ["first", "second"]
        if each:
            orders = {
                "axis": MultiDiscrete([2] * MOST),
                "sequence": spaces.Sequence(Discrete(2)),
                "stacked": spaces.Sequence(Discrete(2), stack=True),
                "numbers": Box(1, 2, (MOST,)),
            }
            parts.append(("orders", orders[each]))
            self.options["each"] = {"orders": "items"}
        if one_of:
            parts.append(("either", spaces.OneOf([Discrete(2), Discrete(2)])))
        if speed:
            parts.append(("speed", Box(0, 9, (2,))))
        if chain in PARENTS:
            self.options["depends"] |= {
                name: "a" for name, _ in parts if name in ("speed", "orders")
            }
        if selects and (selecting := selecting + self.options.get("distinct", [])):
            self.options["selects"] = dict.fromkeys(selecting, "items")
        self.space = spaces.Dict(parts)

    @staticmethod
    def drawn(seed, numbers=False):
        rng = np.random.default_rng(seed)

        def one_of(*options):
            return options[rng.integers(len(options))]

        kinds = {
            "chain": one_of(*PARENTS),
            "picks": one_of("array", "keys"),
            "each": one_of("axis", "sequence", "stacked", *["numbers"] * numbers),
            "one_of": True,
        }
        first = list(kinds)[seed % 3]
        given = {name: kinds[name] for name in (first, one_of(*kinds))}
        if seed % 8 == 7:
            given = {"chain": "all"}
        more = {"selects": rng.random() < 0.5, "masked": rng.random() < 0.8}
        return Rules(**given, **more, speed=numbers and rng.random() < 0.5)

    def draw_mask(self, rng, count):
        """One that leaves an action."""
        while self.masked:
            mask = self._any_mask(rng, count)
            if any(self.allows(mask, count, action) for action in self.members(count)):
                return mask
        return None

    def _any_mask(self, rng, count):
        def flags(*shape):
            return (rng.random(shape) < 0.6).astype(np.int8)

        if self.chain == "all":
            return flags(MOST + 1, 2, 3)
        mask = dict.fromkeys(self.space)
        for name in "abc" if self.chain else ():
            mask[name] = flags(*(self.space[key].n for key in (*self.parents.get(name, ()), name)))
        if self.picks:
            mask[self.options["distinct"][-1]] = flags(MOST + 1)
        if self.each and self.each != "numbers":
            mask["orders"] = flags(MOST if self.each == "axis" else count, 2)
        if self.each == "sequence":  # Gymnasium's batches cannot stack arrays of several lengths.
            mask["orders"] = tuple(mask["orders"])
        if "either" in mask:
            mask["either"] = flags(2), flags(2)
        return mask

    def members(self, count):
        """Every action, with None for numbers."""

        def of(space):
            if isinstance(space, Discrete):
                return range(space.start, space.start + space.n)
            if isinstance(space, MultiDiscrete):
                return itertools.product(*map(range, space.nvec))
            if isinstance(space, spaces.Sequence):
                return itertools.product(range(2), repeat=count)
            return itertools.product(range(2), repeat=2) if type(space) is spaces.OneOf else [None]

        for values in itertools.product(*map(of, self.space.values())):
            yield dict(zip(self.space, values, strict=True))

    def allows(self, mask, count, action):
        """Whether the environment may receive an action."""
        index = {name: action[name] - self.space[name].start for name in "abc" if self.chain}
        picks = list(action.get("picks", [action[k] for k in ("first", "second") if k in action]))
        chosen = [*picks, index["a"]] if self.chain else picks
        if len(set(picks)) < len(picks) or (
            self.selects and any(count <= n < MOST for n in chosen)
        ):
            return False
        if self.each and not self._allows_orders(mask, count, action["orders"]):
            return False
        if mask is None:
            return True
        if self.chain == "all":
            return bool(mask[tuple(index.values())])
        checks = [mask[n][tuple(index[k] for k in (*self.parents.get(n, ()), n))] for n in index]
        checks += [mask[self.options["distinct"][-1]][pick] for pick in picks]
        if "either" in action:
            checks.append(mask["either"][action["either"][0]][action["either"][1]])
        return all(checks)

    def _allows_orders(self, mask, count, orders):
        if self.each == "numbers":
            return orders is None or len(set(orders[count:].tolist()) - {1.0, 1.5}) == 0
        if len(orders) != (MOST if self.each == "axis" else count):
            return False
        rows = np.ones((MOST, 2)) if mask is None else mask["orders"]
        return all(
            rows[n][order] if n < count and rows[n].any() else order == 0
            for n, order in enumerate(orders)
        )

    def draw_observation(self, rng):
        count = rng.integers(1, MOST + 1)
        items = tuple(rng.uniform(-1, 1, (count, 2)).astype(np.float32))
        return {"items": items, "x": rng.uniform(-1, 1, 2).astype(np.float32)}

    def require_legal(self, observation, mask, action):
        assert action in self.space, action
        assert self.allows(mask, len(observation["items"]), action), (action, mask, observation)


class Ruled(gym.Env):
    """Fails at an illegal action. Its mask is in ``info``, and behind the method ``rules_now``."""

    observation_space = spaces.Dict(items=ITEMS, x=Box(-1, 1, (2,)))

    def __init__(self, rules):
        self.rules, self.action_space, self.played = rules, rules.space, []

    def rules_now(self):
        return self.mask

    def _observe(self):
        self.seen = self.rules.draw_observation(self.np_random)
        self.mask = self.rules.draw_mask(self.np_random, len(self.seen["items"]))
        return self.seen, {} if self.mask is None else {"legal": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def step(self, action):
        self.rules.require_legal(self.seen, self.mask, action)
        self.played.append((self.seen, self.mask, action))
        self.steps += 1
        observation, info = self._observe()
        return observation, float(self.np_random.random()), self.steps == 3, False, info


def ruled_game(rules):
    """A parallel game of two players, who both must keep to the rules."""
    from pettingzoo import ParallelEnv

    class RuledGame(ParallelEnv):
        metadata, possible_agents = {}, ["red", "blue"]

        def __init__(self):
            self.boards = {name: Ruled(rules) for name in self.possible_agents}

        def observation_space(self, name):
            return Ruled.observation_space

        def action_space(self, name):
            return rules.space

        def _gathered(self, results):
            return tuple(
                dict(zip(self.boards, one, strict=True)) for one in zip(*results, strict=True)
            )

        def reset(self, seed=None, options=None):
            self.agents = list(self.possible_agents)
            return self._gathered([board.reset(seed=seed) for board in self.boards.values()])

        def step(self, actions):
            results = self._gathered(
                [self.boards[name].step(actions[name]) for name in self.boards]
            )
            self.agents = [name for name in self.agents if not results[2][name]]
            return results

    return RuledGame()
