import torch
import torchrl.data

import gym_specs
from benchmarks.timing import Case, close


def five_leaves(library):
    inner = library.Composite(
        state=library.Unbounded((17,)), gear=library.OneHot(4), flags=library.Binary(3)
    )
    return library.Composite(
        joints=library.Bounded(-1, 1, (6,)), mode=library.Categorical(5), inner=inner
    )


def nested(joints, mode, state, gear, flags):
    return {"joints": joints, "mode": mode, "inner": {"state": state, "gear": gear, "flags": flags}}


def plain(value):
    return value.to_dict() if hasattr(value, "to_dict") else value


def members_of(spec):
    def check(ours, theirs):  # Two random draws cannot be equal.
        spec.assert_is_in(ours)
        spec.assert_is_in(plain(theirs))

    return check


def bounded():
    ours, peer = gym_specs.Bounded(-1, 1, (6,)), torchrl.data.Bounded(-1, 1, (6,))
    inside, outside = ours.rand(), torch.linspace(-2, 2, 6)
    yield Case(
        "Bounded.rand",
        "TorchRL",
        3,
        ours.rand,
        peer.rand,
        lambda: torch.empty(6).uniform_(-1, 1),
        members_of(ours),
    )
    yield Case(
        "Bounded.is_in",
        "TorchRL",
        5,
        lambda: ours.is_in(inside),
        lambda: bool(peer.is_in(inside)),
        lambda: inside.clamp(-1, 1).equal(inside),
    )
    yield Case(
        "Bounded.project",
        "TorchRL",
        4,
        lambda: ours.project(outside),
        lambda: peer.project(outside),
        lambda: outside.clamp(-1, 1),
    )


def composite():
    ours, peer = five_leaves(gym_specs), five_leaves(torchrl.data)
    theirs = peer.rand()
    value, eye = plain(theirs), torch.eye(4, dtype=torch.bool)
    joints, mode, (state, gear, flags) = (
        value["joints"],
        value["mode"],
        (value["inner"][k] for k in ("state", "gear", "flags")),
    )

    def bare_rand():
        one_hot, bits = eye[torch.randint(4, ())], torch.randint(2, (3,), dtype=torch.int8)
        return nested(
            torch.empty(6).uniform_(-1, 1), torch.randint(5, ()), torch.randn(17), one_hot, bits
        )

    def bare_is_in():
        in_range = joints.clamp(-1, 1).equal(joints) and flags.clamp(0, 1).equal(flags)
        return in_range and 0 <= mode.item() < 5 and state.equal(state) and sum(gear.tolist()) == 1

    def bare_project():
        one_hot = eye[gear.byte().argmax()]
        return nested(
            joints.clamp(-1, 1), mode.clamp(0, 4), state.clone(), one_hot, flags.clamp(0, 1)
        )

    def bare_zero():
        index, bits = torch.zeros((), dtype=torch.int64), torch.zeros(3, dtype=torch.int8)
        return nested(torch.zeros(6), index, torch.zeros(17), eye[0].clone(), bits)

    def equal(a, b):
        close(a, plain(b))

    def equal_but_for_the_one_hot(a, b):  # TorchRL's is all zeros, which is no member.
        b = plain(b)
        close(a, {**b, "inner": {**b["inner"], "gear": eye[0]}})

    yield Case("Composite.rand", "TorchRL", 3, ours.rand, peer.rand, bare_rand, members_of(ours))
    yield Case(
        "Composite.is_in",
        "TorchRL",
        3,
        lambda: ours.is_in(value),
        lambda: bool(peer.is_in(theirs)),
        bare_is_in,
    )
    yield Case(
        "Composite.project",
        "TorchRL",
        3,
        lambda: ours.project(value),
        lambda: peer.project(theirs),
        bare_project,
        equal,
    )
    yield Case(
        "Composite.zero", "TorchRL", 3, ours.zero, peer.zero, bare_zero, equal_but_for_the_one_hot
    )


def cases(device):
    yield from bounded()
    yield from composite()
