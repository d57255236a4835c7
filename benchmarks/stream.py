"""One recording over and over for an hour, through one realtime socket, as fast as the server takes it.

    steermoe serve &
    python benchmarks/stream.py interviews/test.jsonl

For each round it prints the time taken, the server's memory, the error rate, and how far the turns' starts lie from
those of the first round. None of these should grow.
"""

import base64
import re
import sys
import threading
import time
from urllib.request import urlopen

import numpy as np
import openai

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.evaluation.scoring import score_texts
from steermoe.manifest import read_manifest

URL, SECONDS = "http://127.0.0.1:8000", 3600


def resident() -> float:
    metrics = urlopen(f"{URL}/metrics").read().decode()
    return float(re.search(r"^process_resident_memory_bytes (.*)", metrics, re.M)[1]) / 1e9


if __name__ == "__main__":
    row = read_manifest(sys.argv[1])[0]
    samples = np.pad((row.read(np.inf).clip(-1, 1) * 32767).astype("<i2"), (0, 2 * SAMPLE_RATE))
    length = len(samples) / SAMPLE_RATE
    rounds, starts, texts, reached = int(np.ceil(SECONDS / length)), {}, {}, {}
    with openai.OpenAI(base_url=f"{URL}/v1", api_key="none").realtime.connect(
        extra_query={"intent": "transcription"}, websocket_connection_options={"ping_timeout": None}
    ) as session:
        audio = {"input": {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}}}
        session.session.update(session={"type": "transcription", "audio": audio, "include": ["steermoe.revisions"]})

        def send() -> None:
            for piece in np.split(samples, range(SAMPLE_RATE, len(samples), SAMPLE_RATE)) * rounds:
                session.input_audio_buffer.append(audio=base64.b64encode(piece).decode())
            session.send_raw('{"type": "steermoe.finish"}')

        threading.Thread(target=send, daemon=True).start()
        began = time.monotonic()
        for event in session:
            kind = event.type.rpartition(".")[2]
            if kind == "error":
                raise SystemExit(event.error.message)
            if kind == "speech_started":
                starts[event.item_id] = divmod(event.audio_start_ms / 1000 + 1, length)
            if kind in ("completed", "revised"):
                texts[event.item_id] = event.transcript
            if kind == "completed":
                reached[starts[event.item_id][0]] = time.monotonic(), resident()
    first = np.array([start for index, start in starts.values() if index == 0])
    for index, (now, memory) in reached.items():
        own = {id: start for id, (its, start) in starts.items() if its == index}
        rate = score_texts([row], {row.id: " ".join(texts.get(id, "") for id in own)}).error_rate
        offset = np.median([start - first[np.abs(start - first).argmin()] for start in own.values()])
        print(f"{(index + 1) * length / 60:.0f} min: {now - began:.0f} s, {memory:.2f} GB, {rate:.2%}, {offset:+.3f} s")
        began = now
