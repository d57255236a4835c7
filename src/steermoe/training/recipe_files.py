"""Reading a recipe: its YAML, those that it extends, and overrides."""

from collections.abc import Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from steermoe.errors import SteerMoEError, naming
from steermoe.manifest import StrPath
from steermoe.models.config import Settings
from steermoe.store import find_model
from steermoe.training.recipe import Recipe, Stage

SHIPPED = Path(str(files("steermoe") / "recipes"))


def read_recipe(name: StrPath, overrides: Sequence[str] = (), data: dict[str, Any] | None = None) -> Recipe:
    """A YAML file or a shipped recipe, changed by `key.path=value` overrides and by settings of its `data`."""
    tree = _read_tree(name)
    with naming(name):
        for override in overrides:
            key, equals, value = override.partition("=")
            if not equals:
                raise SteerMoEError(f"{override}: an override is written key.path=value")
            _set(tree, key.split("."), _parse(value, override))
        for key, setting in (data or {}).items():
            _set(tree, ["data", key], setting)
        given = tree.get("model") or {}
        if not isinstance(given, dict):
            raise SteerMoEError(f"{name}: model is a mapping with encoder, llm and so on")
        default_start = tree.pop("default_start", "default")
        if "start" not in tree and "encoder" not in given:
            tree["start"] = default_start
        if isinstance(tree.get("start"), str):
            tree["model"] = _inherited(tree["start"], tree.get("stages")) | given
        return Recipe.model_validate(tree)


def _inherited(start: str, stages: Any) -> dict[str, Any]:
    """A stock model gives a recipe nothing but the encoder. Aligned tokens are passed on only if the stages allow."""
    config, weights = find_model(start)
    if not weights:
        return {"encoder": start}
    anew = config.architecture.is_cascade and any(
        stage.needs_own_frames for stage in _Stages(stages=stages).stages.values()
    )
    return config.architecture.model_dump(exclude={"audio_tokens"} if anew else None)


class _Stages(Settings):
    stages: dict[str, Stage]


def _locate(name: StrPath, beside: Path | None) -> Path:
    """A file (for a recipe that is extended, beside the one that extends it), or else a shipped recipe."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("**/*.yaml"))}
    path = (beside.parent if beside else Path()) / name
    for candidate in (path, Path(f"{path}.yaml")):
        if candidate.is_file() and candidate.resolve() != beside:
            return candidate
    if path.stem not in shipped or str(name) not in (path.stem, f"recipes/{path.stem}.yaml"):
        raise SteerMoEError(f"{name}: no such file, nor a shipped recipe ({', '.join(shipped)})")
    return shipped[path.stem]


def _read_tree(name: StrPath, below: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings laid over those of the recipes that it `extends`, in their order."""
    path = _locate(name, below[-1] if below else None).resolve()
    if path in below:
        raise SteerMoEError(f"{name}: extends itself")
    with naming(name):
        own = _parse(path.read_bytes(), name)
    if not isinstance(own, dict):
        raise SteerMoEError(f"{name}: a recipe is a mapping with model, data and stages")
    # None is a block with all its lines commented out.
    own = {key: value for key, value in own.items() if value is not None or key == "start"}
    bases = own.pop("extends", [])
    trees = [_read_tree(str(base), (*below, path)) for base in (bases if isinstance(bases, list) else [bases])]
    return reduce(_merge, [*trees, own])


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: StrPath) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise SteerMoEError(f"{source}: not valid YAML: {' '.join(str(error).split())}") from error


def _set(tree: dict[str, Any], keys: Sequence[str], value: Any) -> None:
    for key in keys[:-1]:
        # A copy, because YAML anchors share one mapping between places.
        branch = dict(tree[key]) if isinstance(tree.get(key), dict) else {}
        tree[key] = branch
        tree = branch
    tree[keys[-1]] = value
