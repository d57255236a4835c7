"""Synthetic turns among neighbours that use a word much like theirs. Does context overrule the ear?

    python benchmarks/lookalikes.py make lookalikes        # needs piper-tts and espeak-ng
    python benchmarks/lookalikes.py score lookalikes [MODEL]

A lookalike sounds a little different from the neighbours' word, so it must stay as it was said. A name sounds the same
in two spellings, so it must take the neighbours'. `dev.jsonl` is for fitting the rescorer. The test manifests have
other pairs and other voices.
"""

import sys
from itertools import cycle, product
from pathlib import Path

import numpy as np
from degrade import write_wav
from voices import ESPEAK_VOICES, VOICES, synthesise

import steermoe
from steermoe.audio.reading import SAMPLE_RATE
from steermoe.evaluation.parts import ALONE, MAIN, read_by_default
from steermoe.manifest import Listed, Row, read_manifest
from steermoe.text.normalize import tokens

NEW_VOICES = [VOICES[1], *ESPEAK_VOICES]
DEV_LOOKALIKES = """
mentor/mentee tenant/tenor desert/dessert statue/statute precedent/president formula/formal moral/morale
internal/eternal abduction/adduction confirmation/conformation expansion/expansive conversation/conservation
Sweden/Sweeney Laura/Lara Daniel/Danielle Julian/Julia Brendan/Brandon Alison/Nelson Martin/Morton
Christian/Christine"""
DEV_NAMES = """
Steven/Stephen Carl/Karl Sarah/Sara Jeffrey/Geoffrey Philip/Phillip Megan/Meghan Brian/Bryan Erik/Eric Clare/Claire
Lindsay/Lindsey Alan/Allan Teresa/Theresa Marc/Mark Rachel/Rachael Nicolas/Nicholas Kristen/Christen"""
LOOKALIKES = """
examiner/examinee licensor/licensee payer/payee nominator/nominee addresser/addressee immigration/emigration
inflation/deflation intranet/internet microscope/microphone prescription/description inspection/infection
hardware/hardwood lawyer/layer collision/collusion commission/omission proposition/preposition
revolution/resolution astronomy/astrology ecology/oncology contract/contact physician/position insulin/insulation
Slovakia/Slovenia Iceland/Ireland Gambia/Zambia Iran/Iraq Monaco/Morocco Prussia/Russia Albania/Armenia
Columbus/Columbia Andrew/Andrea Robert/Roberta Michael/Michelle Maria/Marie Oliver/Olivia Helen/Helena"""
NAMES = """
Catherine/Kathryn Katie/Katy Rebecca/Rebekah Isabel/Isobel Stuart/Stewart Neil/Neal Caitlin/Katelyn Derek/Derrick"""
SENTENCES = ["Tell me about {}.", "This is for {}, I think.", "We forgot {} again."]
NEIGHBOURS = ["We were talking about {}.", "Yes, the first page is about {}."]


def rows(folder: Path, pairs: str, voices: list[str], same_sound: bool) -> list[Row]:
    """Each word of each pair in each voice. Every other row has its second neighbour after it."""
    random, made, sentences = np.random.default_rng(0), [], cycle(SENTENCES)
    for voice, pair in product(voices, (pair.split("/") for pair in pairs.split())):
        sentence = next(sentences)
        for word, other in (pair, pair[::-1]):
            theirs, article = word if same_sound else other, "" if word.istitle() else "the "
            said = sentence.format(article + (pair[0] if same_sound else word))
            samples = np.pad(synthesise(voice, said, random.uniform(0.9, 1.1)), SAMPLE_RATE // 10)
            write_wav(folder / (audio := f"audio/{word}-{voice}.wav"), samples, "pcm_s16le", SAMPLE_RATE)
            around = tuple(Listed(text=text.format(article + theirs)) for text in NEIGHBOURS)
            cut = 1 + len(made) % 2
            context = {"context_history": around[:cut], "context_future": around[cut:]}
            text = sentence.format(article + word)
            made.append(Row(utt_id=f"{word}-{voice}", audio=audio, text=text, language="en", **context))
    return made


def make(folder: Path) -> None:
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    manifests = {
        "dev": rows(folder, DEV_LOOKALIKES, VOICES[:1], False) + rows(folder, DEV_NAMES, VOICES[2:], True),
        "lookalikes": rows(folder, LOOKALIKES, NEW_VOICES, False),
        "names": rows(folder, NAMES, NEW_VOICES, True),
    }
    for name, own in manifests.items():
        (folder / f"{name}.jsonl").write_text("".join(row.line() for row in own), encoding="utf-8")


def score(folder: Path, model: str = "default") -> None:
    core = steermoe.load(model).core
    for name in ("lookalikes", "names"):
        readings = read_by_default(core, read_manifest(folder / f"{name}.jsonl"), [ALONE])
        alone, right = (
            {id for id, own in readings.items() if id.split("-")[0].lower() in tokens(own.text(part), None)}
            for part in (ALONE, MAIN)
        )
        print(f"{name}: of {len(readings)}, {len(alone)} right alone and {len(right)} with context")
        print(f"  turned: {sorted(alone - right)}", flush=True)


if __name__ == "__main__":
    {"make": make, "score": score}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
