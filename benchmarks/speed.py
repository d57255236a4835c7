"""The shipped model and faster-whisper in turn, as whole processes on the same audio: time, error rate and memory.

    pip install faster-whisper
    python benchmarks/speed.py results librispeech/test.jsonl dutch/test.jsonl --clips 60

faster-whisper runs the same whisper-small in int8, with the same beam, and is told each clip's language too.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

WHISPER = "openai/whisper-small"
GREEDY = ["--decode", "draft", "--beam", "1"]


def peer(model: str, manifest: str, beam: str, way: str) -> None:
    """This is a process of its own, without torch. faster-whisper 1.2.1 cannot read files with PyAV 19."""
    sys.modules["torch"] = None  # ctranslate2 would import it for its converters, if it is there
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    from steermoe.audio.reading import read_audio

    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
    transcribe = BatchedInferencePipeline(whisper).transcribe if way == "batched" else whisper.transcribe
    for row in map(json.loads, Path(manifest).read_text(encoding="utf-8").splitlines()):
        segments, _ = transcribe(
            read_audio(row["audio"], 10**5),
            row["language"],
            beam_size=int(beam),
            temperature=0,
            without_timestamps=True,
        )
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
    import numpy as np
    from degrade import write_wav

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

    sets = {path.parent.name: read_manifest(path.resolve())[: given.clips] for path in given.manifests}
    cases = [(name, rows, options, "clips") for name, rows in sets.items() for options in ([], GREEDY)]
    first = next(iter(sets.values()))
    write_wav(folder / "long.wav", np.concatenate([row.read(60) for row in first]), "pcm_s16le", 16000)
    whole = replace(first[0], audio=str(folder / "long.wav"), text=" ".join(row.text or "" for row in first))
    for name, rows, options, way in [*cases, ("one long recording", [whole], GREEDY, "batched")]:
        (manifest := folder / "rows.jsonl").write_text("".join(row.line() for row in rows), encoding="utf-8")
        commands = {
            "steermoe": ["-m", "steermoe", "transcribe", str(manifest), "--device", "cpu", *options],
            "faster-whisper": [__file__, "peer", str(converted), str(manifest), "1" if options else "5", way],
        }
        seconds = []
        for system, command in commands.items():
            took, peak = measure(command, hypotheses := folder / f"{system}.jsonl")
            seconds.append(took)
            print(f"  {system:<15}{took:7.1f} s {peak:5.2f} GB {steermoe.score(manifest, hypotheses).error_rate:7.2%}")
        print(f"{name}, {' '.join(options) or 'the default'}: {seconds[1] / seconds[0]:.2f}x", flush=True)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
