"""Whisper's frozen decoder as the head: it drafts a beam, names the language and notices silence."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.errors import SteerMoEError
from steermoe.models.encoders.base import Alignment, Draft, Encoded, Forced
from steermoe.models.search import Hypothesis, finish, searching, token_budget
from steermoe.runtime.kernels import attend

# Whisper's own rule for silence: it thinks so, and is unsure of the words that it found.
NO_SPEECH_PROBABILITY = 0.6
UNSURE_SCORE = -1.0

KeysValues = tuple[Tensor, Tensor]  # each (rows, heads, positions, head width)


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def _keys_values(attention: Any, states: Tensor) -> KeysValues:
    keys, values = (_heads(attention, project(states)).contiguous() for project in (attention.k_proj, attention.v_proj))
    return keys, values


def _attend(attention: Any, states: Tensor, memory: KeysValues, mask: Tensor | None) -> Tensor:
    queries = _heads(attention, attention.q_proj(states))
    return attention.out_proj(attend(queries, *memory, mask).transpose(1, 2).flatten(2))


class _Decoding:
    """The decoder's state for a batch.

    transformers' decoder cannot mask a batch's padding frames, and copies the audio's keys for
    each row of a beam. Here the rows of a clip attend to one copy, as if they were one sequence.
    """

    def __init__(self, model: Any, encoded: Encoded) -> None:
        self.decoder = model.model.decoder
        if "audio" not in encoded.memo:
            features = model.model.encoder.layer_norm(encoded.hidden)
            encoded.memo["audio"] = [_keys_values(layer.encoder_attn, features) for layer in self.decoder.layers]
        self.audio: list[KeysValues] = list(encoded.memo["audio"])
        self.audio_mask = encoded.mask[:, None, None]
        self.past: dict[int, KeysValues] = {}
        self.position = 0
        self.audio_queries: list[Tensor] = []  # for each layer, what the last tokens asked of the audio

    def read(self, tokens: Tensor) -> Tensor:
        """Append (rows, count) tokens: (rows, count, width)."""
        start, self.position = self.position, self.position + tokens.shape[1]
        hidden = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[start : self.position]
        causal, self.audio_queries = None, []
        if tokens.shape[1] > 1:
            causal = tokens.new_ones(tokens.shape[1], self.position, dtype=torch.bool).tril(start)
        for index, layer in enumerate(self.decoder.layers):
            states = layer.self_attn_layer_norm(hidden)
            keys, values = _keys_values(layer.self_attn, states)
            if start:
                keys = torch.cat([self.past[index][0], keys], 2)
                values = torch.cat([self.past[index][1], values], 2)
            self.past[index] = keys, values
            hidden = hidden + _attend(layer.self_attn, states, (keys, values), causal)
            states = layer.encoder_attn_layer_norm(hidden).view(len(self.audio_mask), -1, hidden.shape[-1])
            self.audio_queries.append(states)
            hidden = hidden + _attend(layer.encoder_attn, states, self.audio[index], self.audio_mask).view_as(hidden)
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        return self.decoder.layer_norm(hidden)

    def attention(self, layer: int, head: int) -> Tensor:
        """One head's weights on the audio, for the tokens that were read last: (clips, tokens, frames)."""
        attention = self.decoder.layers[layer].encoder_attn
        queries = _heads(attention, attention.q_proj(self.audio_queries[layer]))[:, head].float()
        scores = queries @ self.audio[layer][0][:, head].float().mT / queries.shape[-1] ** 0.5
        return scores.masked_fill(~self.audio_mask[:, 0], -torch.inf).softmax(-1)

    def keep(self, clips: Tensor, rows: Tensor) -> None:
        for index, (keys, values) in self.past.items():
            self.past[index] = keys.index_select(0, rows), values.index_select(0, rows)
        if len(clips) < len(self.audio_mask):
            self.audio_mask = self.audio_mask[clips]
            for index, (keys, values) in enumerate(self.audio):
                self.audio[index] = keys[clips], values[clips]


class WhisperHead:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        generation = model.generation_config
        if not hasattr(generation, "no_timestamps_token_id") or len(tokenizer) <= generation.no_timestamps_token_id:
            raise SteerMoEError(
                f"{model.name_or_path}: lacks Whisper's tokenizer files or its generation_config.json; "
                "copy them from the model that it was trained from"
            )
        self.start: int = generation.decoder_start_token_id
        self.end: int = tokenizer.eos_token_id
        no_timestamps = generation.no_timestamps_token_id
        self.no_speech: int = no_timestamps - 1
        # The token that follows the start token, by language, and those after it.
        self.languages: dict[str, int] = {"en": no_timestamps}
        self.task: list[int] = []
        if getattr(generation, "is_multilingual", False):
            self.languages = {tag.strip("<|>"): token for tag, token in generation.lang_to_id.items()}
            self.task = [generation.task_to_id["transcribe"], no_timestamps]
        self.tags = model.proj_out.weight[list(self.languages.values())]  # their rows of the output layer
        self.max_tokens: int = model.config.max_target_positions - 2 - len(self.task)
        layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
        self.aligning = getattr(generation, "alignment_heads", None) or [
            *product(range(layers // 2, layers), range(heads))
        ]
        self.suppressed = torch.zeros(model.config.vocab_size, device=model.device)
        self.suppressed[list(generation.suppress_tokens or [])] = -torch.inf
        self.suppressed[self.end + 1 :] = -torch.inf
        self.suppressed_first = [token for token in generation.begin_suppress_tokens or [] if token != self.end]

    def _tokens(self, text: str) -> list[int]:
        # Time stamps such as <|0.00|> are matched even among split special tokens.
        plain = " " + text.replace("<|", "< |")
        return self.tokenizer.encode(plain, add_special_tokens=False) if text else []

    def _spell(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(tokens)).strip()

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.model.proj_out(hidden).float()

    def fits(self, text: str) -> bool:
        # A token has at least a byte, so most texts need not be tokenised.
        return len(text.encode()) < self.max_tokens or len(self._tokens(text)) <= self.max_tokens

    def targets(self, text: str) -> int:
        return len(self._tokens(text)) + 2  # with the language and the end

    def _open(self, state: _Decoding, languages: Sequence[Sequence[str]]) -> tuple[list[str], Tensor]:
        """From the token after the start token: each clip's language, and whether it sounds like silence."""
        start = torch.full((len(languages), 1), self.start, device=self.model.device)
        opening = self._logits(state.read(start)[:, 0])
        spoken = []
        for allowed, logits in zip(languages, opening[:, list(self.languages.values())].tolist(), strict=True):
            likelihood = dict(zip(self.languages, logits, strict=True))
            spoken.append(max(allowed or likelihood, key=likelihood.__getitem__))
        return spoken, opening.softmax(-1)[:, self.no_speech] > NO_SPEECH_PROBABILITY

    def draft(self, encoded: Encoded, languages: Sequence[Sequence[str]], beam: int) -> list[Draft]:
        state, device = _Decoding(self.model, encoded), encoded.hidden.device
        encoded.memo.clear()  # so that each clip's share is freed when it is done
        spoken, quiet = self._open(state, languages)
        prompt = torch.tensor([[self.languages[language], *self.task] for language in spoken], device=device)
        first = self._logits(state.read(prompt)[:, -1]) + self.suppressed
        first[:, self.suppressed_first] = -torch.inf
        first[~quiet, self.end] = -torch.inf  # only what sounds like silence may come out empty

        def step(clips: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
            state.keep(clips, parents)
            return (self._logits(state.read(tokens[:, None])[:, 0]) + self.suppressed).log_softmax(-1)

        budgets = [min(token_budget(seconds), self.max_tokens) for seconds in encoded.seconds]
        beams = finish(searching(first.log_softmax(-1), step, budgets, beam, {self.end}, self._spell))
        drafts = []
        for language, hypotheses, is_quiet in zip(spoken, beams, quiet.tolist(), strict=True):
            best = hypotheses[0]
            wordless = not any(map(str.isalnum, best.text))
            # Scored per token, a long invention could beat an empty hypothesis that is far likelier.
            empty = not max(hypotheses, key=lambda hypothesis: hypothesis.logprob).text
            silent = wordless or (is_quiet and (empty or best.runaway or best.score < UNSURE_SCORE))
            drafts.append(Draft(language, [Hypothesis("", 0.0, 1)] if silent else hypotheses))
        return drafts

    def language_logprobs(self, encoded: Encoded, heard: Tensor) -> Tensor:
        state = _Decoding(self.model, encoded)
        state.audio_mask = heard[:, None]
        start = torch.full((heard.shape[0] * heard.shape[1], 1), self.start, device=heard.device)
        logits = F.linear(state.read(start), self.tags.to(self.model.dtype))
        return logits.float().log_softmax(-1).view(*heard.shape[:2], -1)

    def _read(self, state: _Decoding, texts: Sequence[str], languages: Sequence[str | None]) -> tuple[Tensor, ...]:
        """The states (texts, positions, width), and the token that each is to predict, or -1."""
        inputs, targets = [], []
        for text, language in zip(texts, languages, strict=True):
            tag, words = self.languages[language or "en"], self._tokens(text)
            inputs.append(torch.tensor([self.start, tag, *self.task, *words]))
            # The task tokens are given, never predicted.
            targets.append(torch.tensor([tag if text else self.no_speech, *[-1] * len(self.task), *words, self.end]))
        hidden = state.read(pad_sequence(inputs, batch_first=True).to(self.model.device))
        return hidden, pad_sequence(targets, batch_first=True, padding_value=-1).to(hidden.device)

    def force(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Forced:
        """Predict `texts`. Each clip's first target is its language, or that it has no speech."""
        hidden, targets = self._read(_Decoding(self.model, encoded), texts, languages)
        places = (targets >= 0).nonzero(as_tuple=True)
        return Forced(self._logits(hidden[places]), targets[places], places[0], hidden[places])

    def score(
        self, encoded: Encoded, beams: Sequence[Sequence[str]], languages: Sequence[str]
    ) -> list[list[Hypothesis]]:
        width = max(map(len, beams))
        texts = [text for beam in beams for text in [*beam, *[""] * (width - len(beam))]]
        hidden, targets = self._read(
            _Decoding(self.model, encoded), texts, [c for c in languages for _ in range(width)]
        )
        found = []
        for text, states, tokens in zip(texts, hidden, targets, strict=True):
            words = (tokens >= 0).nonzero()[1:, 0] if text else tokens[:0]
            cost = F.cross_entropy(self._logits(states[words]), tokens[words], reduction="sum")
            found.append(Hypothesis(text, -cost.item(), len(words)))
        return [found[clip * width :][: len(beam)] for clip, beam in enumerate(beams)]

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str]) -> list[Alignment]:
        """By the heads that follow the speech: as it predicts a token, the decoder attends to where that is said."""
        state = _Decoding(self.model, encoded)
        self._read(state, texts, languages)
        weights = torch.stack([state.attention(layer, head) for layer, head in self.aligning], 1)
        found = []
        for text, heads in zip(texts, weights, strict=True):
            tokens = self._tokens(text)
            own = heads[:, len(self.task) : len(self.task) + len(tokens) + 2]
            standard = (own - own.mean(1, keepdim=True)) / (own.std(1, keepdim=True) + 1e-9)
            starts = [len(self._spell(tokens[:count]).rstrip("\ufffd")) for count in range(len(tokens))]
            found.append(Alignment(starts, standard.mean(0)))
        return found

    def costs(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        forced = self.force(encoded, texts, languages)
        logprobs = forced.logits.log_softmax(-1)
        costs = F.nll_loss(logprobs, forced.targets, reduction="none")
        if stock is None:
            return costs, None
        with torch.no_grad():
            teacher = self.force(stock, texts, languages).logits.log_softmax(-1)
        divergence = F.kl_div(logprobs, teacher, reduction="none", log_target=True).sum(-1)
        # The teacher invents words in silence, so it teaches speech only. There it alone teaches the
        # language: labels would draw every other language towards the few in the data.
        speech = torch.tensor([bool(text) for text in texts], device=costs.device)[forced.rows]
        opening = forced.rows.diff(prepend=forced.rows.new_full((1,), -1)) > 0
        return costs[~(speech & opening)], divergence[speech]
