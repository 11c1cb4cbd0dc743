"""Small models with our extractor."""

from stable_baselines3 import PPO
from torch import nn

from gym_specs import sb3

OFF_POLICY = {"buffer_size": 100, "learning_starts": 8, "batch_size": 8}
OPTIONS = {
    "PPO": {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    "A2C": {"n_steps": 8},
    "DQN": {**OFF_POLICY, "target_update_interval": 2, "tau": 0.5},
    "SAC": OFF_POLICY,
    "TD3": OFF_POLICY,
}


def ppo(env, *args, **options):
    kwargs = sb3.policy_kwargs(env, *args, **options)
    return PPO("MultiInputPolicy", env, policy_kwargs=kwargs, seed=0, **OPTIONS["PPO"])


def features(model, obs):
    return model.policy.extract_features(model.policy.obs_to_tensor(obs)[0]).detach().cpu()


def flatten(_):
    return nn.Flatten()
