"""An embedding table that stays on disk. Were its rows read through a mapping, most of it would end up in memory."""

import json
import threading
import weakref
from pathlib import Path

import torch
from torch import Tensor, nn


class StoredEmbedding(nn.Embedding):
    """`weight` is the mapped tensor `name` of the safetensors file at `path`, for whoever needs all of it."""

    def __init__(self, weight: Tensor, path: Path, name: str) -> None:
        super().__init__(len(weight), weight.shape[1], _weight=weight, _freeze=True)
        self._file, self._reading = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        header = int.from_bytes(self._file.read(8), "little")
        self._start = 8 + header + json.loads(self._file.read(header))[name]["data_offsets"][0]

    def forward(self, tokens: Tensor) -> Tensor:
        distinct, places = tokens.unique(return_inverse=True)
        rows = self.weight.new_empty(len(distinct), self.embedding_dim)
        with self._reading:
            for token, row in zip(distinct.tolist(), rows.view(torch.uint8).numpy(), strict=True):
                self._file.seek(self._start + range(self.num_embeddings)[token] * len(row))
                self._file.readinto(row)
        return rows[places]
