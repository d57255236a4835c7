import pytest
from tiny import CPU, build, write_lines

import steermoe
from steermoe.store import find_model, save_model
from steermoe.training.choice import choose_recipe
from steermoe.training.recipe_files import read_recipe


@pytest.fixture
def european(encoders, llm, folder, tmp_path):
    """A recipe that starts from a transducer, and hands over to one that starts from its fallback."""
    core = build(encoders["tdt"], llm, skills=("draft",), language_layer=1, fallback=str(folder))
    save_model(core, tmp_path / "european", "")
    stages = "stages: {only: {losses: {head: 1}, steps: 1}}"
    (other := tmp_path / "other.yaml").write_text(f"default_start: {folder}\nseed: 1\n{stages}")
    (own := tmp_path / "own.yaml").write_text(f"default_start: {tmp_path}/european\nfallback_recipe: {other}\n{stages}")
    return own


def speak(manifest, *languages):
    rows = [{"audio": f"{index}.wav", "text": "A b.", "language": code} for index, code in enumerate(languages)]
    return write_lines(manifest, rows)


def hands_over(recipe, manifest, *overrides):
    return choose_recipe(recipe, lambda name: read_recipe(name, overrides, {"train": [str(manifest)]}), CPU).seed == 1


@pytest.mark.parametrize(
    ("languages", "wanted"), [("de de fr", False), ("de th", False), ("th zh de", True), ("th auto auto", True)]
)
def test_the_recipe_follows_the_language_of_most_rows(european, manifest, languages, wanted):
    assert hands_over(european, speak(manifest, *languages.split())) == wanted


def test_a_start_or_an_encoder_that_no_language_steers_gets_the_other_recipe(european, manifest, folder, whisper):
    assert hands_over(european, speak(manifest, "de"), f"start={folder}")
    assert hands_over(european, manifest, f"model.encoder={whisper}")


@pytest.mark.parametrize(("language", "kind"), [("de", "tdt"), ("th", "whisper")])
def test_a_run_trains_the_encoder_that_knows_its_data(european, encoders, manifest, tmp_path, language, kind):
    trained = steermoe.train(european, speak(manifest, *[language] * 4), output=tmp_path / "out", device="cpu")
    assert find_model(trained.folder)[0].architecture.encoder.id == encoders[kind]
