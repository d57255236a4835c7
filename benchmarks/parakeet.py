"""Stock Parakeet v3 as transformers itself decodes it, greedily: the reference for steermoe's transducer, and a peer.

    python benchmarks/parakeet.py librispeech/test.jsonl > stock.jsonl
    steermoe score librispeech/test.jsonl ours.jsonl --baseline stock.jsonl

Each row is one clip, so give it no long recordings.
"""

import json
import sys

import torch
from transformers import AutoModelForTDT, AutoProcessor

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import read_manifest
from steermoe.runtime.batching import map_batched
from steermoe.runtime.placement import choose_placement

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
BATCH_SECONDS = {"cpu": 32, "cuda": 600}

if __name__ == "__main__":
    placement = choose_placement(*sys.argv[2:3])
    processor = AutoProcessor.from_pretrained(PARAKEET)
    model = AutoModelForTDT.from_pretrained(PARAKEET, dtype=placement.dtype).to(placement.device)

    @torch.inference_mode()
    def transcribe(clips):
        inputs = processor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(placement.device, placement.dtype)
        return processor.batch_decode(model.generate(**inputs).sequences, skip_special_tokens=True)

    rows = read_manifest(sys.argv[1])
    clips = [row.read(60) for row in rows]
    seconds = [len(clip) / SAMPLE_RATE for clip in clips]
    texts = map_batched(transcribe, clips, seconds, BATCH_SECONDS[placement.device.type])
    for row, text in zip(rows, texts, strict=True):
        print(json.dumps({"utt_id": row.id, "text": text}, ensure_ascii=False))
