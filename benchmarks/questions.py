"""Does `ask` answer questions about what was said as well as its LLM does from the true transcript?

    python benchmarks/questions.py librispeech-test.jsonl [MODEL]

questions.tsv holds LibriSpeech test-clean ids, each with a model-written question and the word
that a right answer contains.
"""

import sys
from pathlib import Path

import steermoe
from steermoe.manifest import read_manifest
from steermoe.models.llm.prompts import about
from steermoe.text.normalize import tokens

SOUND_WORDS = {"bark", "rain", "waves", "baby", "tick", "sneeze", "helicopter", "chainsaw", "crackling", "rooster"}
MAX_TOKENS = 64

if __name__ == "__main__":
    rows = {row.id: row for row in read_manifest(sys.argv[1])}
    model = steermoe.load(*sys.argv[2:])
    lines = Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines()
    heard = read = sounds = 0
    for id, question, expected in (line.split("\t") for line in lines):
        row = rows[id]
        from_audio = model.ask(question, row.audio, max_tokens=MAX_TOKENS)
        from_text = model.ask(about(f"{(row.text or '').capitalize()}.", question), max_tokens=MAX_TOKENS)
        heard += expected in tokens(from_audio, None)
        read += expected in tokens(from_text, None)
        sounds += bool(SOUND_WORDS & set(tokens(from_audio, None)))
        print(f"{question}\n  from audio: {from_audio!r}\n  from text:  {from_text!r}", file=sys.stderr)
    print(f"right from audio: {heard} of {len(lines)}; from the transcript: {read}; names of sounds: {sounds}")
