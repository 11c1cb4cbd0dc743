"""Write the fixtures of the checked-out code into a new folder, and its signatures."""

import argparse
import gzip
import io
import platform
import tempfile
import warnings
import zipfile
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.releases import behaviour, buffers, cases, interface, made, meanings, structure
from tests.releases.environments import draw, make, stacked
from tests.releases.storage import read_pickle, write_json, write_pickle


def new_model(case):
    env = case.make_env()
    if case.policy_kwargs is None:
        policy_kwargs = {"features_extractor_class": sb3.SpecFeaturesExtractor, "net_arch": [8]}
    else:
        policy_kwargs = case.policy_kwargs(env)
    if issubclass(case.algorithm, OnPolicyAlgorithm):
        options = {"n_steps": 4, "n_epochs": 1}
    else:
        options = {"buffer_size": 16, "learning_starts": 4, "train_freq": 4}
    return case.algorithm(
        case.policy,
        env,
        batch_size=4,
        policy_kwargs=policy_kwargs,
        seed=0,
        device="cpu",
        **options,
    )


def make_compressible(policy):
    """Replace the weights and Adam's moments. Their names, shapes and order stay."""
    behaviour.set_weights(policy)
    optimizers = (getattr(module, "optimizer", None) for module in policy.modules())
    for optimizer in filter(None, optimizers):
        for state in optimizer.state.values():
            state["exp_avg"].zero_()
            state["exp_avg_sq"].fill_(0.01)


def save_compressed(model, path):
    """SB3's own archive, member for member, but deflated."""
    saved = io.BytesIO()
    model.save(saved)
    path.parent.mkdir(exist_ok=True)
    with (
        zipfile.ZipFile(saved) as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))


def save_gzipped(save, path):
    """The file that ``save`` writes, compressed."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / path.stem
        save(file)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(file.read_bytes(), mtime=0))


def write_models(folder, results):
    for name, case in cases.MODELS.items():
        model, path = new_model(case), folder / "models" / f"{name}.zip"
        behaviour.train(model, case)
        make_compressible(model.policy)
        save_compressed(model, path)
        observations = behaviour.shown_to_model(new_model(case))
        outputs = behaviour.of_model(model, observations)
        for features in outputs["features"].values():
            assert np.ptp(features, axis=0).max() > 0.01, f"{name} ignores its input"
        results["models"][name] = {"observations": observations, "outputs": outputs}
        if name in cases.POLICIES:
            model.policy.zero_grad()
            write_pickle(folder / "policies" / f"{name}.pkl.gz", model.policy)
            outputs = behaviour.of_policy(model.policy, observations)
            results["policies"][name] = {"observations": observations, "outputs": outputs}
        if name in cases.REPLAY_BUFFERS:
            save_gzipped(model.save_replay_buffer, folder / "replay_buffers" / f"{name}.pkl.gz")
            results["replay_buffers"][name] = behaviour.of_replay_buffer(model.replay_buffer)
        if case.learns_scaler:
            loaded = case.algorithm.load(path, case.make_env(), device="cpu")
            behaviour.train(loaded, case)
            results["models"][name]["learnt"] = behaviour.of_learnt_scaler(loaded)


def write_made_models(folder, results):
    for name in made.MODELS:
        path = folder / "made" / f"{name}.zip"
        save_compressed(made.trained(name), path)
        results["made"][name] = made.of_file(path, name)


def write_agent_with_tokenizer(folder, results):
    def export(file):
        meanings.export_with_tokenizer(file)
        results["token_agents"][file.name] = meanings.of_agent(gs.load_agent(file))

    save_gzipped(export, folder / "token_agents" / "orders.onnx.gz")


def write_structures(folder, results):
    def export(file):
        gs.sb3.export_agent(model, file, stochastic=True)
        results["structured_agents"][file.name] = structure.of_agent(gs.load_agent(file))

    model, path = structure.new_model(), folder / "structures" / "yard.zip"
    save_compressed(model, path)
    results["structured_models"][path.name] = structure.of_file(path)
    save_gzipped(export, folder / "structures" / "yard.onnx.gz")


def write_spec_buffers(folder, results):
    folder = folder.resolve()
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.chdir(scratch)
        for name in buffers.BUFFERS:
            buffer, path = buffers.filled(name), folder / "spec_buffers" / f"{name}.pkl.gz"
            save_gzipped(partial(save_to_pkl, obj=buffer), path)
            results["spec_buffers"][name] = buffers.of_buffer(buffer)


def write_agents(folder, results):
    (folder / "agents").mkdir()
    for name, case in cases.AGENTS.items():
        model = new_model(case)
        behaviour.train(model, case)
        behaviour.set_weights(model.policy)
        options = cases.EXPORT_OPTIONS.get(name, {})
        for suffix in (".onnx",) if "portable" in options else (".onnx", ".pt2"):
            file = name + suffix
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / file
                sb3.export_agent(model, path, **options)
                agent, content = gs.load_agent(path), gzip.compress(path.read_bytes(), mtime=0)
            (folder / "agents" / f"{file}.gz").write_bytes(content)
            results["agents"][file] = behaviour.of_agent(agent, case)
            actions = results["agents"][file]["actions"]
            assert len(set(map(repr, actions))) > 1, f"{name} ignores its input"
            if name in cases.PLAYING_AGENTS and suffix == ".onnx":
                write_pickle(folder / "playing_agents" / f"{name}.pkl.gz", agent)
                results["playing_agents"][name] = behaviour.of_playing_agent(agent)
            if "stochastic" in options and suffix == ".onnx":
                agent.seed(0)
                write_pickle(folder / "seeded_agents" / f"{name}.pkl.gz", agent)
                results["seeded_agents"][name] = behaviour.of_agent(agent, case, False)


def write_own_loops(folder, results):
    for name, make_env in cases.OWN_LOOPS.items():
        networks = cases.networks(name)
        networks[0].update_scaler(behaviour.shown_in_own_loop(name))
        behaviour.set_weights(networks)
        results["networks"][name] = behaviour.of_networks(networks, name)
        write_pickle(folder / "networks" / f"{name}.pkl.gz", networks)
        write_pickle(folder / "networks" / f"{name}_state_dict.pkl.gz", networks.state_dict())
        conversion = gs.conversion_of(make_env())
        write_pickle(folder / "conversions" / f"{name}.pkl.gz", conversion)
        results["conversions"][name] = behaviour.of_conversion(conversion, name)


def bare_of(env):
    """A bare environment of the kind that a stack has at its bottom."""
    bare = env.unwrapped
    if hasattr(bare, "envs"):
        return bare.envs[0].unwrapped
    # Our batch and our game are both made of this one.
    return make("flat") if isinstance(bare, VecEnv) else bare


def recorded_data(env, bare):
    """Three bare observations, their masks if it has any, and actions of the policy."""
    random, observations, masks = np.random.RandomState(0), [], []
    for _ in range(3):
        observations.append(bare.reset(seed=len(observations))[0])
        masks.append(bare.legal() if hasattr(bare, "legal") else None)
    actions = [draw(env.action_space, random) for _ in masks]
    if isinstance(env.action_space, gym.spaces.Discrete) and masks[0] is not None:
        actions = [0] * len(masks)  # The one that no mask forbids.
    return {
        "observations": stacked(bare.observation_space, observations),
        "actions": stacked(env.action_space, actions),
        "mask": None if masks[0] is None else masks,
    }


def write_conversions(folder, results):
    for name, make_env in cases.CONVERTED.items():
        env = make_env()
        learn = behaviour.shown_by_vec_env if isinstance(env, VecEnv) else behaviour.of_env
        learn(env)
        data = recorded_data(env, bare_of(make_env()))
        conversion = gs.conversion_of(env)
        outputs = behaviour.of_recorded_data(conversion, **data)
        # After its use, so with whatever it has cached.
        write_pickle(folder / "used_conversions" / f"{name}.pkl.gz", conversion)
        results["used_conversions"][name] = {"data": data, "outputs": outputs}


def write_vec_normalize(folder, results):
    for name, (make_env, keys) in cases.NORMALIZED.items():
        env, path = VecNormalize(make_env(), norm_obs_keys=keys), folder / "vec_normalize"
        behaviour.shown_by_vec_env(env)
        save_gzipped(env.save, path / f"{name}.pkl.gz")
        loaded = read_pickle(path / f"{name}.pkl.gz")
        loaded.set_venv(make_env())
        results["vec_normalize"][name] = behaviour.of_vec_normalize(loaded)


def write_running_envs(folder, results):
    for name, make_env in cases.RUNNING.items():
        env = make_env()
        behaviour.of_env(env)
        write_pickle(folder / "running" / f"{name}.pkl.gz", env)
        results["running"][name] = behaviour.of_running_env(env)


def write_extractors(folder, results):
    case = cases.MODELS["ppo"]
    model = new_model(case)
    behaviour.train(model, case)
    extractor, space = model.policy.features_extractor, model.observation_space
    extractor.zero_grad()
    behaviour.set_weights(extractor)
    write_pickle(folder / "extractors" / "scaled.pkl.gz", (extractor, space))
    observations = behaviour.shown_to_model(model)
    features = behaviour.of_extractor(extractor, observations, space)
    results["extractors"]["scaled"] = {"observations": observations, "features": features}


def write_policy_kwargs(results):
    for name, make_env in cases.STACKS.items():
        for scaler in (None, "auto"):
            policy_kwargs = sb3.policy_kwargs(make_env(), scaler)
            features = behaviour.of_policy_kwargs(policy_kwargs, make_env())
            assert policy_kwargs.pop("features_extractor_class") is sb3.SpecFeaturesExtractor
            results["policy_kwargs"][f"{name}-{scaler}"] = {
                "stack": name,
                "scaler": scaler,
                "policy_kwargs": policy_kwargs,
                "features": features,
            }


def write_scalers(folder, results):
    for name in cases.SCALERS:
        scaler, stem = cases.fitted(name), folder / "scalers" / name
        write_pickle(stem.with_suffix(".pkl.gz"), scaler)
        scaler.save(stem.with_suffix(".json"))
        torch.save(scaler.state_dict(), stem.with_suffix(".pt"))
        from_state_dict = cases.SCALERS[name].make_blank()
        from_state_dict.load_state_dict(scaler.state_dict())
        # The three forms differ in whether the scaler goes on learning.
        results["scalers"][name] = {
            "file": behaviour.of_scaler(gs.load_scaler(stem.with_suffix(".json")), name),
            "state_dict": behaviour.of_scaler(from_state_dict, name),
            "pickle": behaviour.of_scaler(scaler, name),
        }


def write_wrappers(folder, results):
    records = {}
    for name, make_env in cases.WRAPPERS.items():
        records[name] = make_env().spec.to_json()
        results["env_specs"][name] = behaviour.of_env(make_env())
    write_json(folder / "env_specs.json", records)
    for name, make_env in {**cases.WRAPPERS, **cases.VECTOR_WRAPPERS}.items():
        if name != "registered_id":  # Pickles of Gymnasium's environments are not ours to keep.
            env = make_env()
            behaviour.of_env(env)  # Those that learn are pickled midway.
            write_pickle(folder / "wrappers" / f"{name}.pkl.gz", env)
            results["wrappers"][name] = behaviour.of_env(env)


def write_objects(folder, results):
    def store(kind, name, thing, describe, *arguments):
        write_pickle(folder / kind / f"{name}.pkl.gz", thing)
        results[kind][name] = describe(thing, *arguments)

    for name, build in cases.SPECS.items():
        store("specs", name, build(), behaviour.of_spec)
    for name, build in cases.SAMPLERS.items():
        store("samplers", name, build(), behaviour.of_sampler)
    for name, build in cases.DISCRETIZERS.items():
        store("discretizers", name, build(), behaviour.of_discretizer)
    for name, build in cases.PREPROCESSORS.items():
        store("preprocessors", name, build(), behaviour.of_preprocessor, name)
    for name, build in cases.ADAPTED.items():
        env = build()
        store(
            "spaces", name, (env.observation_space, env.action_space), behaviour.of_adapted_spaces
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as tests/releases/v0_2_0")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists, and a release's fixtures are never written again.")
    folder.mkdir(parents=True)
    warnings.simplefilter("ignore", UserWarning)
    results = defaultdict(dict)
    write_objects(folder, results)
    write_scalers(folder, results)
    write_wrappers(folder, results)
    write_policy_kwargs(results)
    write_extractors(folder, results)
    write_models(folder, results)
    write_made_models(folder, results)
    write_agent_with_tokenizer(folder, results)
    write_spec_buffers(folder, results)
    write_structures(folder, results)
    write_agents(folder, results)
    write_own_loops(folder, results)
    write_conversions(folder, results)
    write_vec_normalize(folder, results)
    write_running_envs(folder, results)
    write_pickle(folder / "results.pkl.gz", dict(results))
    write_json(interface.SIGNATURES, interface.signatures())
    versions = {name: version(name) for name in ("numpy", "stable-baselines3", "torch")}
    versions |= {"gymnasium": gym.__version__, "python": platform.python_version()}
    about = {"written_with": versions, "ids": interface.ids(), "flags": interface.flags("inspect")}
    about["other_commands"] = {name: interface.flags(name) for name in ("export", "run", "train")}
    write_json(folder / "release.json", about)


if __name__ == "__main__":
    main()
