"""Tiny random models of real architectures, and synthetic clips."""

import io
import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from steermoe import session
from steermoe.audio.reading import SAMPLE_RATE, read_audio
from steermoe.models.config import Architecture, ModelConfig
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.runtime.placement import choose_placement
from steermoe.session import decode
from steermoe.store import WEIGHTS, load_model, read_tensors

CPU = choose_placement("cpu", "float32")
SAMPLES = Path(__file__).parents[1] / "samples"
# A container, a codec and a rate, for `encode`.
FILES = {
    "wav": ("wav", "pcm_s16le", 16000),
    "wav 8 bit": ("wav", "pcm_u8", 22050),
    "wav 24 bit": ("wav", "pcm_s24le", 96000),
    "wav mu-law": ("wav", "pcm_mulaw", 8000),
    "flac": ("flac", "flac", 44100),
    "mp3": ("mp3", "libmp3lame", 44100),
    "opus": ("ogg", "libopus", 48000),
    "m4a": ("mp4", "aac", 44100),
    "webm": ("webm", "libopus", 48000),
}
# A container and its usual codec.
CONTAINERS = {
    "mp4": ("mp4", "aac"),
    "webm": ("webm", "libopus"),
    "ts": ("mpegts", "aac"),
    "flac": ("flac", "flac"),
    "ogg": ("ogg", "libopus"),
    "wav": ("wav", "pcm_s16le"),
}
LANGUAGES = ["en", "zh", "de", "th"]

# For each architecture: its control tokens, its layout of a turn, and what ends the assistant's turn.
CHATS = {
    "qwen2": (
        ["<|im_start|>", "<|im_end|>"],
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
        "<|im_end|>",
    ),
    "llama": (
        ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
        "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
        "{{ m.content | trim }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}",
        "<|eot_id|>",
    ),
    "mistral": (
        ["[INST]", "[/INST]"],
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
        "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}",
        "</s>",
    ),
    "granite": (
        ["<|start_of_role|>", "<|end_of_role|>"],
        "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}{{ eos_token }}\n"
        "{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}",
        "</s>",
    ),
}
CHATS["gemma"] = CHATS["bloom"] = CHATS["qwen2"]  # one scales its embeddings, and the other takes no positions


def byte_tokenizer(controls, **named):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(controls)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **named)


def save_whisper(folder, mel_bins=80):
    names = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe", "nospeech", "notimestamps"]
    tokenizer = byte_tokenizer([f"<|{name}|>" for name in names], eos_token="<|endoftext|>")
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in names}
    ends = {"eos_token_id": ids["endoftext"], "pad_token_id": ids["endoftext"], "bos_token_id": ids["endoftext"]}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        num_mel_bins=mel_bins,
        d_model=16,
        init_std=0.3,
        decoder_start_token_id=ids["startoftranscript"],
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **ends,
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    generation = {
        "decoder_start_token_id": ids["startoftranscript"],
        "is_multilingual": True,
        "lang_to_id": {f"<|{language}|>": ids[language] for language in LANGUAGES},
        "task_to_id": {task: ids[task] for task in ("translate", "transcribe")},
        "no_timestamps_token_id": ids["notimestamps"],
        **ends,
    }
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return str(folder)


def save_conformer(folder, kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    if kind in ("parakeet", "tdt"):
        symbols = ["<unk>", "▁", "'", *"abcdefghijklmnopqrstuvwxyz"]
        symbols += ["я"] * (kind == "tdt")  # by which a transducer is known to have the European languages
        backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, [], unk_token="<unk>"))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
        encoder = {"subsampling_conv_channels": 4, "initializer_range": 0.3, **sizes}
        blank = len(symbols)
        shared = {"vocab_size": blank + 1, "pad_token_id": blank, "encoder_config": encoder}
        if kind == "tdt":
            config = transformers.ParakeetTDTConfig(blank_token_id=blank, decoder_hidden_size=12, **shared)
            model = transformers.ParakeetForTDT(config)
            # So that what it has written matters, and it writes blanks too.
            model.decoder.embedding.weight.data *= 10
            model.decoder.decoder_projector.weight.data *= 10
            model.joint.head.bias.data[blank] = 0.1
        else:
            model = transformers.ParakeetForCTC(transformers.ParakeetCTCConfig(initializer_range=0.3, **shared))
        parts = model, transformers.ParakeetFeatureExtractor()
    else:
        config = transformers.Wav2Vec2BertConfig(initializer_range=0.3, **sizes)
        parts = transformers.Wav2Vec2BertModel(config), transformers.SeamlessM4TFeatureExtractor()
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def save_llm(folder, kind):
    """Its pad token is its end token, and its own generation config samples."""
    controls, template, _ = CHATS[kind]
    tokenizer = byte_tokenizer(["<s>", "</s>", *controls], bos_token="<s>", eos_token="</s>", pad_token="</s>")
    tokenizer.add_tokens(["<tool_call>"])
    tokenizer.chat_template = template
    scaled = {"embedding_multiplier": 12.0, "logits_scaling": 4.0} if kind == "granite" else {}
    scaled |= {"head_dim": 8} if kind == "gemma" else {}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 1,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **scaled,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.update(do_sample=True, temperature=2.0, repetition_penalty=1.5)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def build(encoder, llm, rescorer=None, skills=None, **shape):
    torch.manual_seed(0)
    architecture = Architecture(encoder=encoder, llm=llm, **shape)
    skills = skills or (("draft", "write") if llm else ("draft",))
    rescorer = rescorer or {"text": {"llm": 0.5}}
    core = SteerMoE(
        ModelConfig(architecture=architecture, skills=skills, decode="joint" if llm else "draft", rescorer=rescorer),
        CPU,
        load_model,
    )
    if core.aligner.steering:
        core.aligner.steering.vectors.data *= 100  # enough to matter
    return core


def with_context(whisper, llm, gate=0.0, **shape):
    """A model with cross-attention, whose gates are opened this far."""
    core = build(whisper, llm, attention={"width": 8, "sites": 2, "stride": 1}, **shape)
    for site in core.aligner.attention.sites:
        site.gate.data.fill_(gate)
    return core


def first_passes(core, turns, **options):
    """Of turns that are not cut, each with the context that a session gives it."""
    events = (event for some in decode(core, turns, DecodeOptions(**options)) for event in some)
    return [event.turn.item for event in events]


def sample(name):
    return read_audio(SAMPLES / f"{name}.opus", 30)


def spoken(*parts):
    """The samples of these names, and silences of these seconds, one after another."""
    return np.concatenate([sample(p) if isinstance(p, str) else np.zeros(round(p * SAMPLE_RATE), "f") for p in parts])


def sound(seconds, seed=0):
    """A wavering tone in a little noise."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    tone = np.sin(2 * np.pi * random.uniform(200, 900) * time + 20 * np.sin(3 * time))
    return (0.3 * tone + 0.01 * random.standard_normal(len(time))).astype(np.float32)


def hiss(seconds, seed=0):
    return (0.1 * np.random.default_rng(seed).standard_normal(round(seconds * SAMPLE_RATE))).astype(np.float32)


def encode(samples, format="wav", codec="pcm_s16le", rate=SAMPLE_RATE, **options):
    """The bytes of a file, from (samples,) or (channels, samples) at 16 kHz."""
    planes = np.ascontiguousarray(np.atleast_2d(samples), np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(planes)]
    frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
    frame.rate, frame.pts = SAMPLE_RATE, 0
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        if codec in ("aac", "wmav2"):  # at more bits than a frame can hold, FFmpeg's AAC encoder may never return
            stream.codec_context.bit_rate = 48000
        file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def mux(format, codec, tracks, video=0, default=None, **options):
    """The bytes of a file with `video` seconds of picture. A track is a list of (start, samples), with gaps between."""
    with av.open(buffer := io.BytesIO(), "w", format=format, options=options) as file:
        streams = [file.add_stream(codec, rate=SAMPLE_RATE, layout="mono", bit_rate=48000) for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        packets = []
        if video:
            pictures = file.add_stream("libvpx" if format == "webm" else "mpeg4", rate=5, width=32, height=32)
            for frame in [*(av.VideoFrame(32, 32, "yuv420p") for _ in range(5 * video)), None]:
                packets += pictures.encode(frame)
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.concatenate([part for _, part in track])[None], "fltp", "mono")
            frame.rate, frame.pts = SAMPLE_RATE, 0
            places = np.cumsum([0] + [len(part) for _, part in track[:-1]]) / SAMPLE_RATE
            for packet in stream.encode(frame) + stream.encode(None):
                index = max(0, np.searchsorted(places, float(packet.pts * packet.time_base), "right") - 1)
                packet.pts = packet.dts = packet.pts + round(
                    (track[index][0] - places[index]) / float(packet.time_base)
                )
                packets.append(packet)
        file.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return buffer.getvalue()


def overwritten(content, place, size, noise=False):
    """With `size` bytes of zeros or of noise, from that fraction of its length on."""
    start = int(place * len(content))
    junk = np.random.default_rng(size).bytes(size) if noise else bytes(size)
    return (content[:start] + junk + content[start + size :])[: len(content)]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def weights(trained):
    return read_tensors(trained.folder / WEIGHTS)


class Killed(BaseException):
    pass


def note_calls(monkeypatch, owner, name):
    """The list to which the arguments of each call are added."""
    original, calls = getattr(owner, name), []
    monkeypatch.setattr(
        owner, name, lambda *arguments, **named: calls.append(arguments) or original(*arguments, **named)
    )
    return calls


def kill_at(monkeypatch, owner, name, call):
    original, calls = getattr(owner, name), []

    def dying(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise Killed
        return original(*arguments)

    monkeypatch.setattr(owner, name, dying)


def change_segments(monkeypatch, **fields):
    original = session.finalize

    def finalize(*given):
        return [replace(event, segment=replace(event.segment, **fields)) for event in original(*given)]

    monkeypatch.setattr(session, "finalize", finalize)
