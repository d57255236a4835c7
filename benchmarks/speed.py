"""The shipped models and their peers in turn, as whole processes on the same clips: time, error rate and memory.

    pip install faster-whisper
    python benchmarks/speed.py results librispeech/test.jsonl dutch/test.jsonl --clips 60

No system is told the language. faster-whisper runs whisper-small in int8 at beam 5, and transformers runs Parakeet
greedily in the CPU's faster float.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

WHISPER = "openai/whisper-small"


def peer(model: str, manifest: str) -> None:
    """This is a process of its own, without torch. faster-whisper 1.2.1 cannot read files with PyAV 19."""
    sys.modules["torch"] = None  # ctranslate2 would import it for its converters, if it is there
    from faster_whisper import WhisperModel

    from steermoe.audio.reading import read_audio

    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
    for row in map(json.loads, Path(manifest).read_text(encoding="utf-8").splitlines()):
        segments, _ = whisper.transcribe(read_audio(row["audio"], 10**5), temperature=0, without_timestamps=True)
        print(json.dumps({"utt_id": row["utt_id"], "text": "".join(segment.text for segment in segments)}))


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in GB."""
    began = time.monotonic()
    with output.open("w") as printed:
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], stdout=printed).pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1e6


def main() -> None:
    import steermoe
    from steermoe.manifest import read_manifest

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=10**6, help="the first so many of each")
    given = parser.parse_args()
    folder = given.output.resolve()
    if not (converted := folder / "ctranslate2").exists():
        convert = [
            "--model",
            WHISPER,
            "--output_dir",
            converted,
            "--quantization",
            "int8",
            "--copy_files",
            "tokenizer.json",
        ]
        subprocess.run([sys.executable, "-m", "ctranslate2.converters.transformers", *convert], check=True)

    for path in given.manifests:
        rows = read_manifest(path.resolve())[: given.clips]
        (manifest := folder / "rows.jsonl").write_text("".join(row.line() for row in rows), encoding="utf-8")
        ours = ["-m", "steermoe", "transcribe", str(manifest), "--device", "cpu", "--language", "auto"]
        commands = {
            "default": ours,
            "whisper": [*ours, "--model", "whisper"],
            "stock Parakeet": [str(Path(__file__).with_name("parakeet.py")), str(manifest), "cpu"],
            "faster-whisper": [__file__, "peer", str(converted), str(manifest)],
        }
        print(f"{path.parent.name}: {len(rows)} clips, {sum(row.duration or 0 for row in rows):.0f} s")
        for system, command in commands.items():
            took, peak = measure(command, hypotheses := folder / f"{path.parent.name} {system}.jsonl")
            rate = steermoe.score(manifest, hypotheses).error_rate
            print(f"  {system:<15}{took:7.1f} s {peak:5.2f} GB {rate:7.2%}", flush=True)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
