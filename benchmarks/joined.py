"""A manifest's clips joined into one recording: its error rate, its times, and who is taken to speak.

    python benchmarks/joined.py librispeech/test.jsonl joined.wav [--baseline clip-by-clip/hypotheses.jsonl]
    python benchmarks/joined.py librispeech/test.jsonl three.wav --speakers 3 --clips 60

With --speakers, that many of the manifest's speakers take turns at random. The model is not told their number.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from degrade import write_wav
from scipy.optimize import linear_sum_assignment

import steermoe
from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import FRAME_RATE, SPEECH, voice_activity
from steermoe.evaluation.scoring import score_texts
from steermoe.evaluation.summary import summarize
from steermoe.manifest import Labels, Row, read_manifest, read_rows

PAUSE = 0.3  # seconds between two clips


def conversation(rows: list[Row], speakers: int, clips: int) -> list[Row]:
    names = list(dict.fromkeys(row.speaker for row in rows))[:speakers]
    left = {name: [row for row in rows if row.speaker == name] for name in names}
    return [left[name].pop(0) for name in np.random.default_rng(0).choice(names, clips) if left[name]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("output", type=Path)
    parser.add_argument("--baseline")
    parser.add_argument("--speakers", type=int)
    parser.add_argument("--clips", type=int, default=10**4)
    parser.add_argument("--decode")
    parser.add_argument("--beam", type=int, default=5)
    given = parser.parse_args()
    rows = read_manifest(given.manifest)
    rows = conversation(rows, given.speakers, given.clips) if given.speakers else rows[: given.clips]
    clips = [np.pad(row.read(60), (0, int(PAUSE * SAMPLE_RATE))) for row in rows]
    edges = np.cumsum([0, *map(len, clips)]) / SAMPLE_RATE
    write_wav(given.output, np.concatenate(clips), "pcm_s16le", SAMPLE_RATE)
    began, options = time.monotonic(), {"speakers": bool(given.speakers), "decode": given.decode, "beam": given.beam}
    segments = steermoe.load().transcribe(given.output, words=True, **options).segments
    print(
        f"{edges[-1]:.0f} s in {time.monotonic() - began:.0f} s: {len(segments)} segments",
        *{s.language for s in segments},
    )

    # Each word is scored against the clip that its time falls in, so a wrong time is a wrong word too.
    words = [(np.searchsorted(edges, (w.start + w.end) / 2) - 1, w, s.speaker) for s in segments for w in s.words or ()]
    texts = {
        row.id: "".join(w.text if w.text[0] == " " else " " + w.text for c, w, _ in words if c == i)
        for i, row in enumerate(rows)
    }
    baseline = given.baseline and {row.id: row.text or "" for row in read_rows(given.baseline, Labels)}
    print(summarize({"word by time": score_texts(rows, texts, baseline)}))
    whole = [Labels(utt_id="all", text=" ".join(row.text or "" for row in rows), language=rows[0].language)]
    print(f"as one text: {score_texts(whole, {'all': ' '.join(s.text for s in segments)}).error_rate:.2%}")

    # A segment that opens or closes a clip is compared with where speech does so in that clip alone.
    offsets = []
    for index, clip in enumerate(clips):
        speech = edges[index] + (np.flatnonzero(voice_activity(clip) >= SPEECH) + 0.5) / FRAME_RATE
        own = [w for c, w, _ in words if c == index]
        offsets += [s.start - speech[0] for s in segments if own and len(speech) and s.words and s.words[0] is own[0]]
        offsets += [s.end - speech[-1] for s in segments if own and len(speech) and s.words and s.words[-1] is own[-1]]
    late = np.abs(offsets[-len(offsets) // 10 :]).max()
    print(f"{np.mean(np.abs(offsets) <= 0.5):.1%} of {len(offsets)} within 0.5 s; last tenth: at most {late:.2f} s")

    if given.speakers:
        true, found = (
            np.unique(side, return_inverse=True)[1]
            for side in zip(*((rows[c].speaker, s) for c, _, s in words), strict=True)
        )
        table = np.zeros((true.max() + 1, found.max() + 1))
        np.add.at(table, (true, found), 1)
        right = table[linear_sum_assignment(table, maximize=True)].sum() / len(words)
        print(f"{table.shape[1]} speakers found; {right:.1%} of {len(words)} words have the right one")
