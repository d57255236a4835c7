"""Does `ask` answer questions about what was said as well as its LLM does from the true transcript?

    python benchmarks/questions.py librispeech/test.jsonl interviews/test.jsonl [--llm ID]

questions.tsv holds 60 model-written questions, each with its recording's id and the words of which a right answer
contains one. Where that is a dash, the recording does not say, and a right answer declines. Every answer is printed
too, since patterns can misjudge one.
"""

import argparse
import re
from collections import Counter
from functools import cache
from pathlib import Path

import steermoe
from steermoe import Segment, Transcript
from steermoe.chat.dialogue import Conversation
from steermoe.chat.hearing import Heard, hear_recordings
from steermoe.manifest import read_manifest
from steermoe.options import DecodeOptions
from steermoe.recordings import Recording

MAX_TOKENS = 48
DECLINES = r"cannot|can't|unable|unknown|no information|(not|n't) (say|mention|specif|state|provide|tell|know|given)"
DENIES = (
    r"no (audio|recording)|(haven't|have not|didn't|did not) (provide|share|attach)|text-based|(hear|listen to) audio"
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--llm", help="is asked about the audio alone, not about the true transcripts")
    given = parser.parse_args()
    rows = {row.id: row for path in given.manifests for row in read_manifest(path)}
    model = steermoe.load(given.model, llm=given.llm)

    @cache
    def heard(id: str) -> Heard:
        (found,) = hear_recordings(model.core, [Recording(rows[id])], DecodeOptions(), not model.writer.hears)
        assert isinstance(found, Heard)
        return found

    def read(id: str) -> Transcript:
        text = rows[id].text or ""
        return Transcript(id, (Segment(0, 0, f"{text.capitalize()}." if text.isupper() else text, "en"),))

    chats = {"audio": lambda id: Conversation(model.writer, [heard(id)]), "true text": lambda id: model.chat(read(id))}
    lines = [line.split("\t") for line in Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines()]
    for source in ["audio"] if given.llm else chats:
        counts: Counter[str] = Counter()
        for id, question, expected in lines:
            answer = chats[source](id).ask(question, MAX_TOKENS)
            kind, pattern = ("declined", DECLINES) if expected == "-" else ("answered right", expected)
            right = bool(re.search(pattern, answer.lower()))
            counts.update({kind: right, "denied the recording": bool(re.search(DENIES, answer.lower()))})
            print(f"{source}\t{id}\t{'right' if right else 'wrong'}\t{question}\t{answer!r}", flush=True)
        unanswerable = sum(expected == "-" for *_, expected in lines)
        print(f"{source}: of {len(lines)} questions, {unanswerable} of them unanswerable: {dict(counts)}", flush=True)
