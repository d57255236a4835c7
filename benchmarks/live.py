"""Live recognition through the realtime socket of a server, fed at the speed of speech: its delays and its errors.

    steermoe serve &
    python benchmarks/live.py interviews/test.jsonl --streams 3

Each stream takes its share of the recordings. A delay is counted from the moment at which the first or
the last speech of a turn was sent, as the server's voice detector places it.
"""

import argparse
import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import FRAME_RATE, MARGIN
from steermoe.evaluation.scoring import score_texts
from steermoe.manifest import Row, read_manifest

PIECE = SAMPLE_RATE // 10
AROUND = MARGIN / FRAME_RATE  # seconds that a turn has on each side of its speech


def stream(client: openai.OpenAI, row: Row) -> tuple[str, list[float], list[float]]:
    """Its text after revisions, the delay of each turn's first words, and that of each final."""
    samples = (row.read(np.inf).clip(-1, 1) * 32767).astype("<i2")
    with client.realtime.connect(extra_query={"intent": "transcription"}) as session:
        audio = {"input": {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}}}
        include = ["steermoe.partials", "steermoe.revisions"]
        session.session.update(session={"type": "transcription", "audio": audio, "include": include})
        began = time.monotonic()

        def send() -> None:
            for start in range(0, len(samples), PIECE):
                time.sleep(max(0.0, began + (start + PIECE) / SAMPLE_RATE - time.monotonic()))
                session.input_audio_buffer.append(audio=base64.b64encode(samples[start : start + PIECE]).decode())
            session.send_raw('{"type": "steermoe.finish"}')

        threading.Thread(target=send, daemon=True).start()
        starts, ends, texts, firsts, finals = {}, {}, {}, [], []
        for event in session:
            now, kind = time.monotonic() - began, event.type.rpartition(".")[2]
            if kind == "error":
                raise SystemExit(event.error.message)
            if kind == "speech_started":
                starts[event.item_id] = event.audio_start_ms / 1000 + AROUND
            if kind == "speech_stopped":
                ends[event.item_id] = event.audio_end_ms / 1000 - AROUND
            if kind in ("partial", "completed", "revised"):
                texts[event.item_id] = event.transcript
                firsts += [now - starts.pop(event.item_id)] if event.transcript and event.item_id in starts else []
                finals += [now - ends[event.item_id]] if kind == "completed" and event.transcript else []
    return " ".join(texts.values()), firsts, finals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--recordings", type=int, default=10**6, help="the first so many")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    given = parser.parse_args()
    rows, client = read_manifest(given.manifest)[: given.recordings], openai.OpenAI(base_url=given.url, api_key="none")
    with ThreadPoolExecutor(given.streams) as pool:
        texts, firsts, finals = zip(*pool.map(lambda row: stream(client, row), rows), strict=True)
    for name, delays in (("first words", np.concatenate(firsts)), ("final", np.concatenate(finals))):
        print(
            f"{name}: median {np.median(delays):.2f} s, 95% {np.quantile(delays, 0.95):.2f} s, of {len(delays)} turns"
        )
    whole = {row.id: client.audio.transcriptions.create(model="default", file=Path(row.audio)).text for row in rows}
    score = score_texts(rows, {row.id: text for row, text in zip(rows, texts, strict=True)}, whole)
    print(f"WER: live {score.error_rate:.2%}, as files {score.baseline.error_rate:.2%}")
