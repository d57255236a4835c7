"""Synthesise what corpora of read sentences lack: English words that are said alone, and words said over and over.

    python benchmarks/replies.py librispeech/train.jsonl replies        # needs piper-tts

A third of the lone words are numbers, a third everyday replies and commands, and a third the manifest's own words.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from degrade import write_wav
from voices import VOICES, synthesise

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.audio.voice import loudness
from steermoe.manifest import Row, read_manifest
from steermoe.training import augment

LONE, RUNS = 720, 200  # clips
DIGITS = "zero one two three four five six seven eight nine"
LARGER = "ten eleven twelve thirteen fourteen fifteen sixteen eighteen twenty thirty forty fifty sixty eighty ninety"
REPLIES = """
yes no yeah okay right sure sorry thanks please hello hi bye good great fine maybe never really exactly wrong
true what why who where when how stop go wait start help next back left up down on off open close again more now here"""
FRAME = SAMPLE_RATE // 100


def say(voice: str, text: str, pitch: float, random: np.random.Generator) -> Waveform:
    """Trimmed, as a voice detector would, and at times so tightly that a weak first or last sound is lost."""
    samples = augment.speed(synthesise(voice, text, random.uniform(0.7, 1.2) * pitch), pitch)
    if random.random() < 0.4:
        samples = augment.telephone(samples, random)
    level = loudness(samples, FRAME)
    loud = np.flatnonzero(level > level.max() * 10 ** -random.uniform(1.8, 4.0))
    return samples[loud[0] * FRAME : (loud[-1] + 1) * FRAME]


def wordings(vocabulary: list[str], random: np.random.Generator) -> Iterator[list[str]]:
    digits, replies = DIGITS.split(), REPLIES.split()
    kinds = [4 * digits + LARGER.split(), replies, vocabulary]
    yield from ([random.choice(kinds[index % 3])] for index in range(LONE))
    for index in range(RUNS):
        runs = random.choice(digits if index % 4 else replies, random.integers(1, 4))
        yield [word for word in runs for _ in range(random.integers(1, 2 + 8 // len(runs)))]


def speak(words: list[str], random: np.random.Generator) -> tuple[str, Waveform]:
    """In one breath, or a word at a time. Returns the voice too."""
    voice, pitch = random.choice(VOICES, p=[0.25, 0.25, 0.5]), random.uniform(0.8, 1.15)  # the last is the one man
    if len(words) == 1 or random.random() < 0.4:
        return voice, say(voice, " ".join(words) + ".", pitch, random)
    takes = {word: [say(voice, f"{word}.", pitch, random) for _ in range(2)] for word in dict.fromkeys(words)}
    pause = random.uniform(0.02, 0.4) * SAMPLE_RATE
    spaced = [np.pad(takes[word][random.integers(2)], (0, int(pause * random.uniform(0.7, 1.3)))) for word in words]
    return voice, np.concatenate(spaced)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path, help="a folder for the audio; the manifest goes beside it")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    written = [word for row in read_manifest(arguments.manifest) for word in (row.text or "").lower().split()]
    vocabulary, random = [word for word in written if len(word) > 3], np.random.default_rng(0)
    with arguments.output.with_suffix(".jsonl").open("w", encoding="utf-8") as manifest:
        for index, words in enumerate(list(wordings(vocabulary, random))):
            voice, samples = speak(words, random)
            write_wav(arguments.output / f"{index}.wav", samples, "pcm_s16le", SAMPLE_RATE)
            audio, text = f"{arguments.output.name}/{index}.wav", " ".join(words).capitalize() + "."
            manifest.write(Row(utt_id=f"{voice}-{index}", audio=audio, text=text, language="en").line())
