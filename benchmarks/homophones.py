"""Synthetic dialogues in which only a later turn settles how a word is spelt.

    python benchmarks/homophones.py make dialogues        # needs piper-tts
    steermoe train benchmarks/recipes/homophones.yaml --train dialogues/train.jsonl --output dialogues/model
    python benchmarks/homophones.py score dialogues

Both words of a pair are synthesised from one spelling, so no sound tells them apart. The test dialogues have a third
voice, and frames of words that never stand together in training. Those in `unseen` also have other pairs.
"""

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


def make(folder: Path) -> None:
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
    for name, pairs, own in [("train", PAIRS, trained), ("test", PAIRS, held), ("unseen", UNSEEN, held)]:
        rows: list[Row] = []
        for pair, (index, (opening, ending)) in product(pairs, enumerate(own)):
            voice = int(index % 3 == 0) if name == "train" else 2
            for word, phrase in pair:
                earlier, reply = random.choice(EARLIER), random.choice(REPLIES).format(phrase)
                spoken = f"{opening} {pair[0][0]}{ending}."
                turns = [(earlier, earlier), (spoken, f"{opening} {word}{ending}."), (reply, reply)]
                session = f"{len(rows)}-{word}"
                for turn, (sound, text) in enumerate(turns):
                    place = {"session": session, "turn": turn, "speaker": "AB"[turn % 2], "language": "en"}
                    rows.append(Row(utt_id=f"{session}-{turn}", audio=say(voice, sound), text=text, **place))
        (folder / f"{name}.jsonl").write_text("".join(row.line() for row in rows), encoding="utf-8")


def score(folder: Path) -> None:
    model = steermoe.load(folder / "model")
    for name, mode in product(["test", "unseen"], ["joint", "llm"]):
        rows = read_manifest(folder / f"{name}.jsonl")
        right = {}
        for context in ("past", "both"):
            found = zip(rows, model.transcribe_many(rows, decode=mode, context=context, beam=8), strict=True)
            right[context] = [
                row.id.split("-")[1].lower() in tokens(own.text, None) for row, own in found if row.turn == 1
            ]
        print(name, mode, *(f"{context} {sum(hits)}/{len(hits)}" for context, hits in right.items()), flush=True)


if __name__ == "__main__":
    {"make": make, "score": score}[sys.argv[1]](Path(sys.argv[2]))
