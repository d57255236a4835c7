"""Damaged weights, wrong arguments, and other things that must be named or mended and never passed over."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from filelock import FileLock
from tiny import build, encode, note_calls, sound, spoken, write_lines

import steermoe
from steermoe import Model, SteerMoEError
from steermoe.manifest import read_manifest
from steermoe.models.search import Hypothesis
from steermoe.store import WEIGHTS, read_tensors


def spoil(path, change):
    tensors = read_tensors(path)
    change(tensors, max(tensors, key=lambda name: name.endswith(("fc1.weight", "linear1.weight", "vectors"))))
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def poison(tensors, name):
    tensors[name].view(-1)[3] = torch.nan


@pytest.mark.parametrize(("change", "cause"), [(dict.pop, "lack .*1.weight"), (poison, "1.weight holds NaN")])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("kind", ["whisper", "parakeet"])
def test_a_damaged_base_model_is_refused(encoders, tmp_path, kind, dtype, change, cause):
    spoil(Path(shutil.copytree(encoders[kind], tmp_path / "base")) / "model.safetensors", change)
    with pytest.raises(SteerMoEError, match=cause):
        steermoe.load(tmp_path / "base", device="cpu", dtype=dtype)


def test_a_damaged_aligner_is_refused(folder):
    spoil(folder / WEIGHTS, poison)
    with pytest.raises(SteerMoEError, match="vectors holds NaN"):
        steermoe.load(folder)


def test_a_run_of_no_steps_saves_no_model(train, tmp_path):
    with pytest.raises(SteerMoEError, match="0 steps"):
        train("run", "stages.steer.steps=0", "stages.read.steps=0")
    assert not (tmp_path / "run").exists()


def test_two_runs_do_not_share_a_folder(train, tmp_path):
    (work := tmp_path / "run" / "training").mkdir(parents=True)
    (work / ".steermoe-run").touch()
    with FileLock(work / "lock"), pytest.raises(SteerMoEError, match="another run"):
        train("run")
    assert not (work / "valid.jsonl").exists()


@pytest.mark.parametrize(("options", "cause"), [({"language": ["en", "de"]}, "one text"), ({"bean": 1}, "'bean'")])
def test_wrong_arguments_are_named(core, options, cause):
    with pytest.raises(SteerMoEError, match=cause):
        Model(core).transcribe(sound(1), rate=16000, **options)


def test_an_rttm_with_spaces_in_its_name_whose_last_turn_overshoots(core, tmp_path):
    (tmp_path / "my call 2.wav").write_bytes(encode(sound(3)))
    lines = [
        f"SPEAKER my call 2 1 {times} <NA> <NA> {name} <NA> <NA>\n" for times, name in (("0 1", "A"), ("1 4", "B"))
    ]
    (tmp_path / "a.rttm").write_text("".join(lines))
    found = Model(core).transcribe(tmp_path / "my call 2.wav", turns=tmp_path / "a.rttm", language="en")
    assert [(segment.start, segment.end, segment.speaker) for segment in found.segments] == [(0, 1, "A"), (1, 3, "B")]


def saying(monkeypatch, core, hypothesis):
    """`hypothesis` is a function of a clip's seconds."""
    monkeypatch.setattr(core.decoder, "search", lambda encoded, *_: [[hypothesis(own)] for own in encoded.seconds])


def test_a_turn_that_runs_away_is_searched_again_in_parts(core, monkeypatch):
    saying(monkeypatch, core, lambda seconds: Hypothesis(f"{seconds:.2f}", -1.0, 2, runaway=seconds > 8))
    monkeypatch.setattr("steermoe.recordings.needs_cutting", lambda _: False)
    found = Model(core).transcribe(sound(20), rate=16000, decode="draft", language="en")
    assert not found.runaway and sum(map(float, found.text.split())) == pytest.approx(20, abs=0.03)


def test_each_channels_voice_is_searched_alone_without_asking_for_speakers(core, monkeypatch):
    saying(monkeypatch, core, lambda _: Hypothesis("Words.", -1.0, 2))
    left, encoded = spoken("meeting"), note_calls(monkeypatch, core.encoder, "lower")
    right = np.resize(spoken(2, "question", 9), len(left))
    found = Model(core).transcribe(np.stack([left, right]), rate=16000, decode="draft", language="en")
    assert [segment.start for segment in found.segments] == pytest.approx([0, 2], abs=0.4)
    heard = sorted(np.square(clip).sum() for (clips,) in encoded for clip in clips)
    assert heard == pytest.approx([np.square(right).sum(), np.square(left).sum()], rel=0.01)


def test_cantonese_goes_by_the_token_for_chinese_and_keeps_its_name(core, monkeypatch):
    saying(monkeypatch, core, lambda _: Hypothesis("我们", -1.0, 2))
    found = Model(core).transcribe(sound(1), rate=16000, decode="draft", language="yue")
    assert (found.language, found.text) == ("yue", "我們")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"language": "zh"}, "学习"),
        ({"language": "zh-TW"}, "學習"),
        ({"language": "zh", "script": "traditional"}, "學習"),
        ({"language": "zh_Hant", "script": "simplified"}, "学习"),
    ],
)
def test_the_script_follows_the_option_or_else_the_tag(core, monkeypatch, options, text):
    saying(monkeypatch, core, lambda _: Hypothesis("學习", -1.0, 2))
    assert Model(core).transcribe(sound(1), rate=16000, decode="draft", **options).text == text


@pytest.mark.parametrize(("tag", "code"), [("zh-TW", "zh"), ("zh-CN,en", "en"), ("German", "de")])
def test_a_rows_language_gives_the_transcript_that_the_option_does(core, monkeypatch, tmp_path, tag, code):
    saying(monkeypatch, core, lambda _: Hypothesis("学习", -1.0, 2))
    (path := tmp_path / "a.wav").write_bytes(encode(sound(1)))
    core.identifier.prior[core.identifier.classes.index("en")] = 99  # so that it wins wherever it is allowed
    rows = read_manifest(write_lines(tmp_path / "a.jsonl", [{"audio": "a.wav", "language": tag}]))
    (found,) = Model(core).transcribe_many(rows, decode="draft")
    assert found.segments == Model(core).transcribe(path, decode="draft", language=tag).segments
    assert found.language == code


@torch.inference_mode()
def test_alignment_heads_that_a_distilled_whisper_lacks_are_not_used(whisper, tmp_path):
    path = Path(shutil.copytree(whisper, tmp_path / "base")) / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"alignment_heads": [[0, 0], [25, 6]]}))
    core = build(str(path.parent), None)
    (alignment,) = core.decoder.align(core.encoder.encode([sound(1)]), ["ab"], ["en"])
    assert len(alignment.frames) == len(alignment.offsets) + 1 and np.all(np.diff(alignment.frames) >= 0)


def test_a_model_in_the_cache_is_used_without_a_request(whisper, tmp_path, monkeypatch):
    repository, commit, asked = tmp_path / "models--someone--tiny", "a" * 40, []
    shutil.copytree(whisper, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("httpx2.Client.send", lambda _, request, **__: asked.append(request.url) or 1 / 0)
    assert steermoe.load("someone/tiny").transcribe(sound(0.3), rate=16000, beam=1).segments and not asked


@pytest.mark.real
def test_cached_models_load_without_the_hub(monkeypatch):
    def use():
        return steermoe.load("openai/whisper-tiny").transcribe(sound(1), rate=16000), steermoe.load().core.llm

    use()
    asked = []
    monkeypatch.setattr("httpx2.Client.send", lambda _, request, **__: asked.append(request.url) or 1 / 0)
    use()
    assert not asked
