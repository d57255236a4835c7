"""Two baselines in plain transformers, for `steps.py`: the paper's implementation as published, and a competent one."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer, WhisperFeatureExtractor, WhisperModel

from steermoe.audio.reading import SAMPLE_RATE, Waveform

TEXT_POSITIONS = 448
EXPERTS, POOL = 8, 4


class Baseline(nn.Module):
    """Both pad every clip to 30 s and compute logits everywhere.

    As `published`, weights are float32 (under float16 autocast on a GPU) and text is padded to 448 tokens.
    """

    def __init__(self, encoder: str, llm: str, device: str, dtype: torch.dtype, published: bool) -> None:
        super().__init__()
        self.published, self.device, dtype = published, torch.device(device), torch.float32 if published else dtype
        self.features, self.tokenizer = (
            WhisperFeatureExtractor.from_pretrained(encoder),
            AutoTokenizer.from_pretrained(llm),
        )
        self.encoder = WhisperModel.from_pretrained(encoder, dtype=dtype).encoder.requires_grad_(False)
        self.llm = AutoModelForCausalLM.from_pretrained(llm, dtype=dtype).requires_grad_(False)
        layers, width = len(self.encoder.layers), self.encoder.config.d_model
        self.router, self.projection = nn.Linear(width, layers * EXPERTS), nn.Linear(width, self.llm.config.hidden_size)
        self.vectors, self.scales = (
            nn.Parameter(0.01 * torch.randn(layers, EXPERTS, width)),
            nn.Parameter(torch.full([layers], 0.1)),
        )
        for index, layer in enumerate(self.encoder.layers):
            layer.register_forward_hook(lambda _, __, hidden, index=index: self.steer(index, hidden))
        self.to(device).eval()
        self.optimizer = torch.optim.AdamW([parameter for parameter in self.parameters() if parameter.requires_grad])

    def steer(self, layer: int, hidden: torch.Tensor) -> torch.Tensor:
        gates = self.router(hidden.float()).unflatten(-1, (-1, EXPERTS))[..., layer, :].softmax(-1)
        return hidden + (self.scales[layer] * gates @ self.vectors[layer]).to(hidden)

    def inputs(self, clips: list[Waveform], tokens: torch.Tensor) -> torch.Tensor:
        mel = self.features(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        hidden = self.encoder(mel.to(self.device, self.encoder.dtype)).last_hidden_state
        audio, text = (
            self.projection(hidden.unflatten(1, (-1, POOL)).mean(2).float()),
            self.llm.get_input_embeddings()(tokens),
        )
        return torch.cat([audio.to(text), text], 1)

    def step(self, clips: list[Waveform], texts: list[str]) -> None:
        rows = [torch.tensor(self.tokenizer.encode(f"Transcribe. {text}")) for text in texts]
        labels = pad_sequence(rows, batch_first=True, padding_value=-100).to(self.device)
        labels = nn.functional.pad(labels, (0, (TEXT_POSITIONS - labels.shape[1]) * self.published), value=-100)
        with torch.autocast(self.device.type, torch.float16, enabled=self.published and self.device.type == "cuda"):
            inputs = self.inputs(clips, labels.clamp(min=0))
            labels = nn.functional.pad(labels, (inputs.shape[1] - labels.shape[1], 0), value=-100)
            self.llm(inputs_embeds=inputs, labels=labels, use_cache=False).loss.backward()
        nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.inference_mode()
    def write(self, clips: list[Waveform], tokens: int) -> None:
        instruction = torch.tensor([self.tokenizer.encode("Transcribe.")] * len(clips), device=self.device)
        inputs = self.inputs(clips, instruction)
        mask = inputs.new_ones(inputs.shape[:2], dtype=torch.long)
        self.llm.generate(
            inputs_embeds=inputs, attention_mask=mask, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens
        )
