"""Synthetic dialogues in which only a later turn settles how a word is spelt.

    python benchmarks/homophones.py make dialogues        # needs piper-tts
    steermoe train benchmarks/recipes/homophones.yaml --train dialogues/train.jsonl --output dialogues/model
    python benchmarks/homophones.py score dialogues

For `recipes/attention.yaml`, `make dialogues WORDS` writes `open.jsonl`, about any word of that list, and a small
`dev.jsonl` in the place of `train.jsonl`. `score dialogues MODEL` scores another model than `dialogues/model`.

Both words of a pair are synthesised from one spelling, so no sound tells them apart. The test dialogues have a third
voice, and frames of words that never stand together in training. Those in `unseen` also have other pairs.
"""

import re
import sys
from itertools import product
from pathlib import Path

import numpy as np
from degrade import write_wav
from voices import VOICES, synthesise

import steermoe
from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import Row, read_manifest
from steermoe.text.normalize import tokens

# Each word with the phrase that settles it.
PAIRS = [
    (("flour", "flour for the bread"), ("flower", "flower in the garden")),
    (("sun", "sun in the sky"), ("son", "son and his father")),
    (("night", "night after the day"), ("knight", "knight on a horse")),
    (("mail", "mail from the post office"), ("male", "male and the female")),
    (("piece", "piece of the cake"), ("peace", "peace after the war")),
    (("week", "week of seven days"), ("weak", "weak and the strong")),
    (("Steven", "Steven with a V"), ("Stephen", "Stephen with a P")),
    (("Carl", "Carl with a C"), ("Karl", "Karl with a K")),
]
UNSEEN = [
    (("meat", "meat from the butcher"), ("meet", "meet where friends come together")),
    (("sale", "sale at the shop"), ("sail", "sail of a boat")),
    (("plane", "plane at the airport"), ("plain", "plain and simple one")),
    (("tail", "tail of a dog"), ("tale", "tale in a story book")),
]
EARLIER = ["Good morning.", "Are you ready?", "Here is the next one.", "Let us go on."]
OPENINGS = ["Please write", "Now type", "I said", "She wrote", "We need", "He chose"]
ENDINGS = ["", " again", " today", " first", " here"]
REPLIES = ["You mean the {}.", "So the {}.", "Yes, the {}."]
OPEN_DIALOGUES = 300


def open_pairs(dictionary: Path, random: np.random.Generator) -> list[tuple[tuple[str, str]]]:
    """Lone words that are in no pair, with a phrase around each."""
    paired = {word for pair in PAIRS + UNSEEN for word, _ in pair}
    listed = re.findall(r"^[a-z]{3,6}$", dictionary.read_text(encoding="utf-8"), re.MULTILINE)
    words = [word for word in listed if not word.endswith(("s", "ed")) and word not in paired]
    drawn = random.choice(words, (OPEN_DIALOGUES, 2), replace=False)
    return [
        ((word, f"{word} {random.choice(['in', 'of', 'with', 'and', 'at'])} the {other}"),) for word, other in drawn
    ]


def make(folder: Path, dictionary: Path | None = None) -> None:
    random = np.random.default_rng(0)
    (folder / "audio").mkdir(parents=True, exist_ok=True)

    def say(voice: int, text: str) -> str:
        path = f"audio/{voice}-{'-'.join(tokens(text, None))}.wav"
        if not (folder / path).exists():
            samples = synthesise(VOICES[voice], text, random.uniform(0.9, 1.15))
            write_wav(folder / path, np.pad(samples, SAMPLE_RATE // 10), "pcm_s16le", SAMPLE_RATE)
        return path

    frames = list(product(OPENINGS, ENDINGS))
    held = [frame for frame in frames if (OPENINGS.index(frame[0]) - ENDINGS.index(frame[1])) % 6 == 0]
    trained = [frame for frame in frames if frame not in held]
    sets = {
        name: [(pair, index, frame) for pair, (index, frame) in product(pairs, enumerate(own))]
        for name, pairs, own in [("train", PAIRS, trained), ("test", PAIRS, held), ("unseen", UNSEEN, held)]
    }
    if dictionary:
        sets["dev"] = [dialogue for dialogue in sets.pop("train") if dialogue[1] % 6 == 1]
        sets["open"] = [(pair, 1, trained[i % len(trained)]) for i, pair in enumerate(open_pairs(dictionary, random))]
    for name, dialogues in sets.items():
        rows: list[Row] = []
        for pair, index, (opening, ending) in dialogues:
            voice = int(index % 3 == 0) if name in ("train", "dev", "open") else 2
            for word, phrase in pair:
                earlier, reply = random.choice(EARLIER), random.choice(REPLIES).format(phrase)
                spoken = f"{opening} {pair[0][0]}{ending}."
                turns = [(earlier, earlier), (spoken, f"{opening} {word}{ending}."), (reply, reply)]
                session = f"{len(rows)}-{word}"
                for turn, (sound, text) in enumerate(turns):
                    place = {"session": session, "turn": turn, "speaker": "AB"[turn % 2], "language": "en"}
                    rows.append(Row(utt_id=f"{session}-{turn}", audio=say(voice, sound), text=text, **place))
        (folder / f"{name}.jsonl").write_text("".join(row.line() for row in rows), encoding="utf-8")


def score(folder: Path, trained: Path | None = None) -> None:
    model = steermoe.load(trained or folder / "model")
    modes = ["joint"] if model.core.config.architecture.is_cascade else ["joint", "llm"]
    for name, mode in product(["test", "unseen"], modes):
        rows = read_manifest(folder / f"{name}.jsonl")
        right = {}
        for context in ("past", "both"):
            found = zip(rows, model.transcribe_many(rows, decode=mode, context=context, beam=8), strict=True)
            right[context] = [
                row.id.split("-")[1].lower() in tokens(own.text, None) for row, own in found if row.turn == 1
            ]
        print(name, mode, *(f"{context} {sum(hits)}/{len(hits)}" for context, hits in right.items()), flush=True)


if __name__ == "__main__":
    {"make": make, "score": score}[sys.argv[1]](*map(Path, sys.argv[2:]))
