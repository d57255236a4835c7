"""The peers of speed.py that need no torch. Each runs as a process of its own, and prints a line for each row.

python benchmarks/peers.py onnx-asr FOLDER MANIFEST
python benchmarks/peers.py faster-whisper FOLDER MANIFEST
"""

import json
import os
import sys
from collections.abc import Callable

from steermoe.audio.reading import Waveform
from steermoe.manifest import read_manifest

CORES = len(os.sched_getaffinity(0))


def onnx_asr(folder: str) -> Callable[[Waveform], str]:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    return onnx_asr.load_model("nemo-conformer-tdt", folder, quantization="int8", sess_options=options).recognize


def faster_whisper(folder: str) -> Callable[[Waveform], str]:
    """It is given samples, as its version 1.2.1 cannot read files with PyAV 19."""
    sys.modules["torch"] = None  # ctranslate2 would import it for its converters, if it is there
    from faster_whisper import WhisperModel

    whisper = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=CORES)
    return lambda samples: "".join(
        segment.text for segment in whisper.transcribe(samples, temperature=0, without_timestamps=True)[0]
    )


if __name__ == "__main__":
    transcribe = {"onnx-asr": onnx_asr, "faster-whisper": faster_whisper}[sys.argv[1]](sys.argv[2])
    for row in read_manifest(sys.argv[3]):
        print(json.dumps({"utt_id": row.id, "text": transcribe(row.read(60))}))
