"""The shipped models and their peers in turn, as whole processes on the same audio: time, memory and error rate.

    python benchmarks/speed.py results librispeech/test.jsonl dutch/test.jsonl --clips 60

No system is told the language. transformers runs Parakeet greedily, in the CPU's faster float. Given a folder of their
weights in int8, onnx-asr runs it greedily too, and faster-whisper runs whisper-small at beam 5. The peers get a long
recording already cut into turns, which is not timed. Run steermoe once before, so that its weights are converted.

To time AVX2 on a CPU that has more, set ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2 and
MKL_ENABLE_INSTRUCTIONS=AVX2. These do not hold ONNX Runtime back.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

from steermoe.manifest import Row, read_manifest

LONGEST = 60  # seconds that a peer gets as one clip
PEERS = "transformers", "onnx-asr", "faster-whisper"
TURN = "@@"  # stands between a row's id and the time of one of its turns


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in GB."""
    began = time.monotonic()
    with output.open("w") as printed:
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], stdout=printed).pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e9


def clips_of(row: Row) -> list[Row]:
    from steermoe.audio.voice import find_turns

    if (row.duration or 0) <= LONGEST:
        return [row]
    turns = find_turns([row.read(10**6)], 30)
    return [replace(row, utt_id=f"{row.id}{TURN}{t.start}", start=t.start, duration=t.end - t.start) for t in turns]


def written(path: Path, rows: list[Row]) -> str:
    path.write_text("".join(row.line() for row in rows), encoding="utf-8")
    return str(path)


def main() -> None:
    from steermoe.evaluation.scoring import score_texts

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=10**6, help="the first so many rows of each")
    parser.add_argument("--whisper", action="store_true", help="time the model `whisper` too")
    parser.add_argument("--onnx-asr", help="a folder of Parakeet v3 for that package")
    parser.add_argument("--faster-whisper", help="a folder that ct2-transformers-converter wrote")
    given, here = parser.parse_args(), Path(__file__).parent
    given.output.mkdir(parents=True, exist_ok=True)
    for path in given.manifests:
        rows = read_manifest(path.resolve())[: given.clips]
        clips = written(given.output / "clips.jsonl", [clip for row in rows for clip in clips_of(row)])
        ours = ["-m", "steermoe", "transcribe", written(given.output / "rows.jsonl", rows)]
        ours += ["--device", "cpu", "--language", "auto"]
        commands = {
            "default": ours,
            "greedy draft": [*ours, "--decode", "draft", "--beam", "1"],
            "whisper": given.whisper and [*ours, "--model", "whisper"],
            "transformers": [str(here / "parakeet.py"), clips, "cpu"],
        }
        for peer, folder in (("onnx-asr", given.onnx_asr), ("faster-whisper", given.faster_whisper)):
            commands[peer] = folder and [str(here / "peers.py"), peer, folder, clips]
        print(f"{path.parent.name}: {len(rows)} rows, {sum(row.duration or 0 for row in rows):.0f} s")
        times, texts = {}, defaultdict(lambda: defaultdict(str))
        for system in filter(commands.get, commands):
            hypotheses = given.output / f"{path.parent.name} {system}.jsonl"
            times[system], peak = measure(commands[system], hypotheses)
            for line in map(json.loads, hypotheses.read_text(encoding="utf-8").splitlines()):
                texts[system][line["utt_id"].partition(TURN)[0]] += f" {line['text']}"
            rate = score_texts(rows, texts[system]).error_rate
            print(f"  {system:<15}{times[system]:7.1f} s {peak:5.2f} GB {rate:7.2%}", flush=True)
        for own, peer in product(("default", "greedy draft"), [system for system in PEERS if system in times]):
            gap = score_texts(rows, texts[own], texts[peer]).baseline
            points = "{:+.2f} points [{:+.2f}, {:+.2f}]".format(*(100 * x for x in (gap.difference, *gap.interval)))
            print(f"  {own} against {peer}: {times[peer] / times[own]:.2f} times as fast, {points}", flush=True)


if __name__ == "__main__":
    main()
