"""Sixteen clients against `steermoe serve`, beside the command line on the same clips; then the server's memory.

    python benchmarks/serving.py librispeech/test.jsonl --clips 96 --requests 1000

The command line is timed without its start-up, and without context, which separate requests do not have.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from openai import OpenAI
from speed import measure

from steermoe.manifest import Row, read_manifest

CLIENTS = 16

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=96)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--short", help="a manifest of other clips for those requests")
    given = parser.parse_args()
    rows = [replace(row, session=None) for row in read_manifest(given.manifest.resolve())[: given.clips]]

    def command_line(own: list[Row]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            (manifest := Path(folder, "rows.jsonl")).write_text("".join(row.line() for row in own), encoding="utf-8")
            return measure(["-m", "steermoe", "transcribe", str(manifest)], Path(folder, "out"))[0]

    batch = command_line(rows) - command_line([replace(rows[0], start=0, duration=0.1)]) if rows else 0
    with subprocess.Popen(
        [sys.executable, "-m", "steermoe", "serve", "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("serving on"))
            client = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)

            def send(row: Row) -> float:
                began = time.monotonic()
                client.audio.transcriptions.create(file=Path(row.audio), model="default", language=row.language)
                return time.monotonic() - began

            with ThreadPoolExecutor(CLIENTS) as pool:
                if rows:
                    began, latencies = time.monotonic(), list(pool.map(send, rows))
                    took, (median, slow) = time.monotonic() - began, np.percentile(latencies, [50, 95])
                    print(
                        f"{took:.1f} s against {batch:.1f} s: {batch / took:.0%}",
                        f"latency {median:.1f} s, 95th {slow:.1f} s",
                        sep="; ",
                    )
                    print(f"one client alone: {np.median([send(row) for row in rows[:5]]):.1f} s", flush=True)
                many = read_manifest(given.short) if given.short else rows
                for done in range(0, given.requests, 200):
                    list(pool.map(send, (many[index % len(many)] for index in range(done, done + 200))))
                    resident = re.search(
                        r"^process_resident_memory_bytes (.*)", urlopen(f"{url}/metrics").read().decode(), re.M
                    )
                    print(f"after {done + 200} requests: {float(resident[1]) / 1e9:.2f} GB", flush=True)
        finally:
            server.terminate()
