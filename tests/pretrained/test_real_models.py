"""Models from the hub, by name, and from folders, beside their own libraries."""

import json
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Text
from sklearn.datasets import load_sample_image
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from tests.agent_helpers import Tape, assert_repeats, make_lively, record
from tests.helpers import SpaceEnv, run_without_torch
from tests.made import made
from tests.releases.meanings import save_sentence_model

pytestmark = [pytest.mark.long, pytest.mark.slow]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BABY_AI = "minigrid:BabyAI-GoToObj-v0"


@pytest.fixture(scope="module")
def transformers():
    """Not at the top, where every run of the suite would wait for it."""
    return pytest.importorskip("transformers")


def cosines(ours, theirs):
    return torch.cosine_similarity(torch.as_tensor(ours), torch.as_tensor(theirs), -1)


def camera(shape=(40, 48, 3)):
    return SpaceEnv(Box(0, 255, shape, np.uint8), Box(-1, 1, (2,)))


@pytest.fixture
def folder(transformers, tmp_path):
    """A tiny ResNet, saved as a user would save their own."""
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "eye")
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(
        tmp_path / "eye"
    )
    return tmp_path / "eye"


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_photograph_gets_the_vector_of_the_models_own_library(transformers, name):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    photograph = load_sample_image("china.jpg")
    small_and_grey = photograph[::5, ::5, 1]
    model = transformers.AutoModel.from_pretrained(name)
    in_colour = [photograph, np.stack([small_and_grey] * 3, -1)]
    with torch.no_grad():
        inputs = AutoImageProcessor.from_pretrained(name)(in_colour, return_tensors="pt")
        theirs = model(**inputs).pooler_output.flatten(1)
    images = [np.moveaxis(photograph, -1, 0), small_and_grey]
    envs = [gs.adapt(camera(image.shape), pretrained={"": name}) for image in images]
    ours = [env.observation(image) for env, image in zip(envs, images, strict=True)]
    assert cosines(np.stack(ours), theirs).min() >= 0.999
    assert cosines(*ours) < 0.95


def test_sentences_get_the_vectors_of_sentence_transformers():
    library = pytest.importorskip("sentence_transformers")
    sentences = ["go to the red ball", " Öffne die Tür! ", "", "then pick up a key, " * 30]
    env = gs.adapt(gym.make(BABY_AI), {"image": "id"}, pretrained={"text": MINILM})
    batch = {"mission": sentences, "image": np.zeros((4, 7, 7, 3), int), "direction": [0] * 4}
    ours = gs.conversion_of(env).encode_observations(batch)["mission"]
    theirs = library.SentenceTransformer(MINILM, device="cpu").encode(sentences)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert (
        json.loads(env.env.spec.to_json())["additional_wrappers"][-1]["name"] == "EmbedObservation"
    )
    with pytest.raises(ValueError, match="At 'mission'.*has 302 tokens, and the model takes 256"):
        gs.conversion_of(env).encode_observations({**batch, "mission": ["a " * 300] * 4})
    with pytest.raises(ValueError, match="is a model of text. Name a vision model"):
        gs.adapt(camera(), pretrained={"pixels": MINILM})


def test_a_zip_names_a_hub_model_and_refuses_other_weights_under_that_name(tmp_path):
    model = made(PPO, BABY_AI, n_envs=2, tags={"image": "id"}, pretrained={"mission": MINILM})
    model.save(tmp_path / "orders")
    assert (tmp_path / "orders.zip").stat().st_size < 1e6
    seen = []
    for one in (model, sb3.load(tmp_path / "orders")):
        one.env.seed(0)
        seen.append(one.env.reset()["mission"])
    np.testing.assert_allclose(*seen, atol=1e-6)
    digest = model._setup.description.recipe.options["pretrained"]["mission"].digest
    with (
        zipfile.ZipFile(tmp_path / "orders.zip") as old,
        zipfile.ZipFile(tmp_path / "other.zip", "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            is_ours = name == "gym_specs.json"
            new.writestr(name, content.replace(digest.encode(), b"0" * 64) if is_ours else content)
    with pytest.raises(ValueError, match="are not those that this model was trained with"):
        sb3.load(tmp_path / "other")


def test_a_folder_goes_into_the_zip_and_into_a_portable_onnx_agent(folder, tmp_path, capsys):
    def taped():
        return Tape(camera())

    made(PPO, taped, n_envs=2, pretrained={"pixels": folder}).learn(64).save(tmp_path / "model")
    shutil.rmtree(folder)
    model = make_lively(sb3.load(tmp_path / "model", taped))
    sb3.export_agent(model, tmp_path / "eye.onnx", ignore=[Tape], portable=True)
    assert assert_repeats(gs.load_agent(tmp_path / "eye.onnx"), record(model, 12)) > 6
    assert main(["inspect", str(tmp_path / "eye.onnx")]) == 0
    assert "Pretrained models in the file: eye" in capsys.readouterr().out


def test_an_onnx_agent_of_an_order_that_never_changed_runs_without_torch(tmp_path):
    """The scaler magnifies the rounding of such features a thousandfold, as the self-check sees."""

    def taped():
        return Tape(SpaceEnv(Text(1, charset="a"), Box(-1, 1, (2,))))

    save_sentence_model(tmp_path, width=32)
    model = made(PPO, taped, pretrained={"text": tmp_path}).learn(32)
    sb3.export_agent(make_lively(model), tmp_path / "order.onnx", ignore=[Tape])
    ((order, _, action),) = record(model, 1)[0]
    script = (
        "sys.modules.update(transformers=None, huggingface_hub=None)\n"
        "import gym_specs; print(*gym_specs.load_agent(sys.argv[1])(sys.argv[2]))"
    )
    printed = run_without_torch(script, tmp_path / "order.onnx", order)
    np.testing.assert_allclose(list(map(float, printed.split())), action, atol=1e-3)


def edit(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "needs its repository's code"),
        ("config.json", {"depths": [2]}, "lacks the weights"),
        ("preprocessor_config.json", {"resample": 0}, "does more than to resize"),
    ],
)
def test_a_folder_that_would_give_other_vectors_is_refused(folder, file, changes, message):
    edit(folder / file, **changes)
    with pytest.raises(ValueError, match=f"{message}.*give an nn.Module"):
        gs.adapt(camera(), pretrained={"pixels": str(folder)})


def test_a_model_of_sound_and_an_empty_folder_are_refused(transformers, tmp_path):
    with pytest.raises(ValueError, match="lacks config.json or model.safetensors"):
        gs.adapt(camera(), pretrained={"pixels": tmp_path})
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.Wav2Vec2Config(num_hidden_layers=1, conv_dim=[2] * 7, **sizes)
    transformers.Wav2Vec2Model(config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="takes input_values, and neither images nor text"):
        gs.adapt(SpaceEnv(Text(5)), pretrained={"text": tmp_path})


def test_a_model_that_cannot_be_fetched_is_named(transformers, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match=f"'{MINILM}' is no folder, and cannot be fetched.*give a"):
        gs.adapt(SpaceEnv(Text(5)), pretrained={"text": MINILM})
