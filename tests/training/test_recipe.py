import pytest

from steermoe import SteerMoEError
from steermoe.training.recipe_files import SHIPPED, read_recipe


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.yaml")])
def test_shipped_recipes_are_found_by_name_from_anywhere(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_recipe(name) == read_recipe(f"recipes/{name}.yaml")


def test_digits_is_the_published_system_with_no_draft():
    assert [stage.losses.skills for stage in read_recipe("digits").stages.values()] == [{"write"}]


def test_a_number_without_a_dot_is_a_number(recipe):
    assert read_recipe(recipe, ["stages.read.lr.router=3e-4"]).stages["read"].lr.router == 0.0003


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.expert=4", r"model\.expert: unknown key"),
        ("stages.read.epochs=many", r"stages\.read\.epochs"),
        ("model.llm=null", r"give model\.llm"),
        ("model.experts=0", r"stages\.steer has no weights to train"),
        ("seed", r"key\.path=value"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_errors_name_the_key(recipe, override, message):
    with pytest.raises(SteerMoEError, match=message):
        read_recipe(recipe, [override])


def test_a_recipe_extends_others_in_order(recipe, tmp_path):
    (tmp_path / "wide.yaml").write_text("model: {experts: 16, pool: 2}")
    (tmp_path / "mine.yaml").write_text("extends: [digits, wide.yaml]\nmodel: {pool: 8}")
    mine, digits = read_recipe(tmp_path / "mine.yaml"), read_recipe("digits")
    assert (mine.model.experts, mine.model.pool, mine.model.llm, mine.stages) == (
        16,
        8,
        digits.model.llm,
        digits.stages,
    )
    (tmp_path / "wide.yaml").write_text("extends: mine.yaml")
    with pytest.raises(SteerMoEError, match="extends itself"):
        read_recipe(tmp_path / "mine.yaml")


def test_a_repeated_key_or_a_missing_file_is_not_passed_over(recipe):
    recipe.write_text(recipe.read_text() + "model: {experts: 2}\n")
    with pytest.raises(SteerMoEError, match="model is given twice"):
        read_recipe(recipe)
    with pytest.raises(SteerMoEError, match="no such file"):
        read_recipe("./default.yaml")
