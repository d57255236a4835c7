"""Sounds that are none of ESC-10's, to train and to test the sound classifier; and yes-or-no questions to test `ask`.

    apt install sonic-pi-samples tuxpaint-stamps-default sound-theme-freedesktop
    python benchmarks/sounds.py make others
    python benchmarks/sounds.py score others sounds/test.jsonl

`others/train.jsonl` has Sonic Pi's samples, every other folder of Tux Paint's, and synthesised silence and tones.
`unseen.jsonl` has Tux Paint's other folders and the freedesktop theme, and `steady.jsonl` new silence and tones.
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from degrade import write_wav

import steermoe
from steermoe.audio.reading import SAMPLE_RATE, Waveform, read_audio
from steermoe.manifest import Row, read_manifest
from steermoe.models.sound_id import UNKNOWN
from steermoe.training import augment

SHARE = Path("/usr/share")
QUESTION = "What is making this sound?"
# Speech, and the classes of ESC-10.
LEFT_OUT = re.compile(r"_desc|_[a-z]{2}(_[A-Z]{2})?\.|symbols|dreydl|roadsigns|audio-channel|/dog\.|rooster")
# Each class of ESC-10, with the words by which a question or an answer names it.
THINGS = {
    "baby cry": ("a baby", "baby"),
    "chainsaw": ("a chainsaw", "chainsaw"),
    "clock tick": ("a clock", "clock"),
    "dog bark": ("a dog", "dog"),
    "fire crackling": ("a fire", "fire"),
    "helicopter": ("a helicopter", "helicopter"),
    "person sneeze": ("someone sneezing", "sneez"),
    "rain": ("rain", "rain"),
    "rooster": ("a rooster", "rooster"),
    "sea waves": ("the sea", "waves"),
}
WORDINGS = ["Is there {}?", "Did the microphone pick up {}?", "Am I hearing {}?", "Does this clip contain {}?"]

Sound = tuple[str, Waveform]


def recorded(paths: list[Path]) -> Iterator[Sound]:
    return ((UNKNOWN, read_audio(path, 600)[: 6 * SAMPLE_RATE]) for path in paths if not LEFT_OUT.search(str(path)))


def steady(count: int, random: np.random.Generator) -> Iterator[Sound]:
    """Silence is zeros or faint noise. A tone is held, or beeps."""
    for index in range(count):
        time = np.arange(int(random.uniform(1, 6) * SAMPLE_RATE)) / SAMPLE_RATE
        yield "silence", augment.gain(augment.hiss(len(time), random), random.uniform(-100, -60)) * (index % 4 > 0)
        phase = 2 * np.pi * np.exp(random.uniform(np.log(50), np.log(4000))) * time
        tone = sum(np.sin(order * phase) / order for order in range(1, 2 + index % 2 * random.integers(4)))
        held = time * random.uniform(1, 4) % 1 < (0.5 if index % 3 == 0 else 1)
        yield "tone", augment.gain(tone * held, random.uniform(-40, -6))


def make(folder: Path) -> None:
    stamps = sorted((SHARE / "tuxpaint/stamps").rglob("*.ogg"), key=lambda path: (path.parent, path))
    stamps = [path for path in stamps if not LEFT_OUT.search(str(path))]
    families = [[*paths] for _, paths in groupby(stamps, lambda path: path.parent)]
    seen, unseen = ([path for paths in families[first::2] for path in paths] for first in (0, 1))
    theme = sorted(path for path in (SHARE / "sounds/freedesktop").rglob("*.oga") if not path.is_symlink())
    random = np.random.default_rng(0)
    manifests = {
        "train": [*recorded(sorted((SHARE / "sonic-pi/samples").glob("*.flac"))[::2] + seen), *steady(20, random)],
        "unseen": [*recorded(unseen + theme)],
        "steady": [*steady(12, random)],
    }
    for name, sounds in manifests.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as manifest:
            for index, (answer, samples) in enumerate(sounds):
                write_wav(folder / (audio := f"{name}/{index}.wav"), samples, "pcm_s16le", SAMPLE_RATE)
                manifest.write(Row(utt_id=f"{name}-{index}", audio=audio, question=QUESTION, answer=answer).line())


def score(folder: Path, known: Path) -> None:
    model, random = steermoe.load(), np.random.default_rng(0)
    for name in ("unseen", "steady"):
        answers = model.evaluate(folder / f"{name}.jsonl").answers
        named = [answer for answer in answers.values() if any(word in answer.lower() for _, word in THINGS.values())]
        print(f"{name}: {len(named)} of {len(answers)} get the name of a known sound: {named}", flush=True)
    with (asked := folder / "yes-or-no.jsonl").open("w", encoding="utf-8") as manifest:
        for index, row in enumerate(read_manifest(known.resolve())):
            about = row.answer if index % 2 else random.choice([name for name in THINGS if name != row.answer])
            question = WORDINGS[index // 2 % len(WORDINGS)].format(THINGS[about][0])
            manifest.write(Row(audio=row.audio, question=question, answer="yes" if index % 2 else "no").line())
    for path in (known, asked):
        print(f"{path.name}: {model.evaluate(path).summary()}", flush=True)


if __name__ == "__main__":
    {"make": make, "score": score}[sys.argv[1]](*map(Path, sys.argv[2:]))
