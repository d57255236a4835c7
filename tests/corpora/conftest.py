import json
from pathlib import Path

import pytest
from tiny import encode, sound

from steermoe.corpora import prepare


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Writes files under `in/`: text, bytes, or a number of seconds of audio."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            path = Path("in", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, int | float):
                content = encode(sound(content))
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def convert(corpus):
    """Prepares `in/source` as `out/m.jsonl`, and returns its rows and the result."""

    def run(layout, source="", **options):
        result = prepare(layout, Path("in", source), "out/m.jsonl", **options)
        return [json.loads(line) for line in result.manifest.read_bytes().splitlines()], result

    return run
