"""Write cmvn.ark and reference.safetensors: a small random FireRedASR, and the `fireredasr` package's output for it.

    pip install --no-deps --target /tmp/firered fireredasr==0.0.2 kaldi-native-fbank==1.24.0 kaldi-native-io==1.23.0
    PYTHONPATH=/tmp/firered:tests python tests/models/encoders/firered/make.py

The package opens its files with kaldiio, which is not under an open-source licence, so kaldi-native-io stands in.
"""

import sys
from argparse import Namespace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import kaldi_native_io
import numpy as np
import torch
from safetensors.torch import save_file
from tiny import hiss, sample

HERE = Path(__file__).parent
CMVN = str(HERE / "cmvn.ark")
SIZES = {"idim": 80, "n_layers_enc": 2, "n_head": 2, "d_model": 16, "kernel_size": 33}


def main():
    speech = sample("order")
    clips = {
        "speech": speech[8000:24_000],
        "then silence": np.pad(speech[30_000:34_321], (0, 1500)),
        "offset hiss": hiss(0.13) + 0.2,
    }
    clips = {name: np.round(clip * 2**15).astype(np.int16) for name, clip in clips.items()}
    sys.modules["kaldiio"] = SimpleNamespace(
        load_mat=lambda name: (
            (16_000, clips[name]) if name in clips else kaldi_native_io.DoubleMatrix.read(name).numpy().copy()
        )
    )
    extractor = import_module("fireredasr.data.asr_feat").ASRFeatExtractor
    raw = extractor("")(["speech"])[0][0].double().numpy()
    sums = np.array([[*raw.sum(0), len(raw)], [*(raw**2).sum(0), 0]])
    kaldi_native_io.DoubleMatrix(sums).write(CMVN, binary=True)

    decoder = {"sos_id": 3, "eos_id": 4, "pad_id": 2, "odim": 8, "n_layers_dec": 1, "pe_maxlen": 10}
    arguments = Namespace(**SIZES, **decoder, residual_dropout=0.1, dropout_rate=0.1)
    torch.manual_seed(0)
    model = import_module("fireredasr.models.fireredasr_aed").FireRedAsrAed.from_args(arguments).eval()
    stored = {}
    for name, weight in model.encoder.requires_grad_(False).named_parameters("encoder"):
        # Noise makes the norms differ from each other, and half precision keeps the file small.
        stored[name] = (weight + (0.02 if "preprocessor" in name else 0.2) * torch.randn_like(weight)).half()
        weight.copy_(stored[name])
    for name, clip in clips.items():
        features, lengths, _ = extractor(CMVN)([name])
        frames, (count,), _ = model.encoder(features, lengths)
        stored |= {f"samples.{name}": torch.from_numpy(clip), f"features.{name}": features[0]}
        stored[f"frames.{name}"] = frames[0, :count].contiguous()
    save_file(stored, HERE / "reference.safetensors")


if __name__ == "__main__":
    main()
