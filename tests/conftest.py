import pytest
import transformers
import yaml
from hypothesis import settings
from tiny import build, encode, save_conformer, save_llm, save_whisper, sound, write_lines

import steermoe
from steermoe.decoding.first_pass import FirstPass
from steermoe.models.llm.context import Neighbour
from steermoe.store import save_model

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
transformers.logging.disable_progress_bar()  # as the command line does before transformers is imported


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """For converted weights, in this process and in those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", folder := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def encoders(whisper, tmp_path_factory):
    conformers = {kind: save_conformer(tmp_path_factory.mktemp(kind), kind) for kind in ("parakeet", "tdt", "w2v-bert")}
    return {"whisper": whisper, **conformers}


@pytest.fixture(scope="session")
def llm(tmp_path_factory):
    return save_llm(tmp_path_factory.mktemp("llm"), "llama")


@pytest.fixture(scope="session")
def model():
    """The shipped one."""
    return steermoe.load(dtype="float32")


@pytest.fixture
def core(whisper, llm):
    return build(whisper, llm)


@pytest.fixture
def trusting(monkeypatch):
    """A random model loops, so that no turn would have any context."""
    monkeypatch.setattr(FirstPass, "as_neighbour", lambda first: Neighbour(f"Heard {first.turn.id}.", id=first.turn.id))


@pytest.fixture
def folder(core, tmp_path):
    save_model(core, tmp_path / "model", "")
    return tmp_path / "model"


@pytest.fixture
def manifest(tmp_path):
    """Twelve short clips in four sessions: ten with words, two with a question."""
    rows = []
    for index in range(12):
        (tmp_path / f"{index}.wav").write_bytes(encode(sound(0.3 + index / 20, index)))
        said = {"text": f"Clip {'ab' * (index % 3)}.", "language": "en" if index % 4 else "de"}
        asked = {"question": "What is it?", "answer": "a tone"}
        rows.append({"audio": f"{index}.wav", "session": index // 3, **(asked if index % 6 == 5 else said)})
    return write_lines(tmp_path / "train.jsonl", rows)


@pytest.fixture
def recipe(whisper, llm, tmp_path):
    """Two stages that between them use every loss and every augmentation."""
    changes = ["join", "pause", "excerpt", "speed", "reverb", "noise", "telephone", "gain"]
    settings = {
        "model": {"encoder": whisper, "llm": llm, "experts": 4, "tail": 0.1},
        "data": {"sounds": True, "balance": 0.5, "questions": ["Who is {word}?"], "wordings": {"What is it?": ["Hm?"]}},
        "augment": {"silence": 0.1} | dict.fromkeys(changes, 0.4),
        "stages": {
            "steer": {"losses": {"head": 1, "window": 1, "features": 1}, "steps": 3, "batch_seconds": 12},
            "read": {"losses": {"head": 1, "llm": 1, "answer": 1, "distill": 1}, "epochs": 2, "batch_seconds": 12},
        },
        "run": {"save_every": 2},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return tmp_path / "recipe.yaml"


@pytest.fixture
def train(recipe, manifest, tmp_path):
    def start(name, *overrides, **options):
        options = {"device": "cpu", "dtype": "float32"} | options
        return steermoe.train(recipe, manifest, output=tmp_path / name, overrides=overrides, **options)

    return start
