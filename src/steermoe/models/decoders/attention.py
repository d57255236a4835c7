"""Whisper's attention decoder. It is told the language, can also score languages, and notices silence."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.errors import SteerMoEError
from steermoe.models.config import Base
from steermoe.models.decoders.base import Alignment, Decoder, monotonic
from steermoe.models.encoders.base import Encoded
from steermoe.models.encoders.whisper import FRAME_RATE
from steermoe.models.prefix_tree import Match
from steermoe.models.pretrained import load_tokenizer
from steermoe.models.search import Forced, Hypothesis, Rules, finish, searching, token_budget
from steermoe.runtime.kernels import attend

# Whisper's own rule for silence: it thinks so, and is unsure of the words that it found.
NO_SPEECH_PROBABILITY = 0.6
UNSURE_LOGPROB = -1.0  # nats a token

KeysValues = tuple[Tensor, Tensor]  # each (rows, heads, positions, head width)


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def _keys_values(attention: Any, states: Tensor) -> KeysValues:
    keys, values = (_heads(attention, project(states)).contiguous() for project in (attention.k_proj, attention.v_proj))
    return keys, values


def _attend(attention: Any, states: Tensor, memory: KeysValues, mask: Tensor | None) -> Tensor:
    queries = _heads(attention, attention.q_proj(states))
    return attention.out_proj(attend(queries, *memory, mask).transpose(1, 2).flatten(2))


class DecoderState:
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


class AttentionDecoder(Decoder):
    scores_languages = True

    def __init__(self, model: Any, base: Base) -> None:
        super().__init__(model, base)
        self._tokenizer = tokenizer = load_tokenizer(base)  # a Whisper need not have a tokenizer.json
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
        self.language_tokens: dict[str, int] = {"en": no_timestamps}
        self.task: list[int] = []
        if getattr(generation, "is_multilingual", False):
            self.language_tokens = {tag.strip("<|>"): token for tag, token in generation.lang_to_id.items()}
            self.task = [generation.task_to_id["transcribe"], no_timestamps]
            self.translates, self._translating = True, [generation.task_to_id["translate"], no_timestamps]
        self.languages = tuple(self.language_tokens)
        self.language_rows = model.get_input_embeddings().weight[list(self.language_tokens.values())]  # tied
        self.max_tokens: int = model.config.max_target_positions - 2 - len(self.task)
        layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
        # A distilled Whisper may list its teacher's heads, in layers that it does not have.
        listed = getattr(generation, "alignment_heads", None) or []
        usable = listed and all(layer < layers and head < heads for layer, head in listed)
        self.alignment_heads = listed if usable else [*product(range(layers // 2, layers), range(heads))]
        self.suppressed = torch.zeros(model.config.vocab_size, device=model.device)
        self.suppressed[list(generation.suppress_tokens or [])] = -torch.inf
        self.suppressed[self.end + 1 :] = -torch.inf
        self.suppressed_first = [token for token in generation.begin_suppress_tokens or [] if token != self.end]

    def tokenize(self, text: str) -> list[int]:
        # Time stamps such as <|0.00|> are matched even among split special tokens.
        plain = " " + text.replace("<|", "< |")
        return self._tokenizer.encode(plain, add_special_tokens=False) if text else []

    def spell(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.backend_tokenizer.decode(list(tokens)).strip()

    def fits(self, text: str) -> bool:
        # A token has at least a byte, so most texts need not be tokenised.
        return len(text.encode()) < self.max_tokens or len(self.tokenize(text)) <= self.max_tokens

    def count_targets(self, text: str) -> int:
        return len(self.tokenize(text)) + 2  # with the language and the end

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.model.proj_out(hidden).float()

    def _prompt(self, language: str | None) -> list[int]:
        """What follows the start token."""
        return [self.language_tokens[language or "en"], *self.task]

    def search(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Hypothesis]]:
        return self._search(encoded, [*map(self._prompt, languages)], beam, biases)

    def translate(self, encoded: Encoded, languages: Sequence[str | None], beam: int) -> list[Hypothesis]:
        prompts = [[self.language_tokens[language or "en"], *self._translating] for language in languages]
        return [best for best, *_ in self._search(encoded, prompts, beam, None)]

    def _search(
        self, encoded: Encoded, prompts: Sequence[list[int]], beam: int, biases: Sequence[Match] | None
    ) -> list[list[Hypothesis]]:
        state, device = DecoderState(self.model, encoded), encoded.hidden.device
        encoded.memo.clear()  # so that each clip's share is freed when it is done
        opening = self._logits(state.read(torch.full((len(prompts), 1), self.start, device=device))[:, 0])
        quiet = opening.softmax(-1)[:, self.no_speech] > NO_SPEECH_PROBABILITY
        first = self._logits(state.read(torch.tensor(prompts, device=device))[:, -1]) + self.suppressed
        first[:, self.suppressed_first] = -torch.inf
        first[~quiet, self.end] = -torch.inf  # only what sounds like silence may come out empty

        def step(clips: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
            state.keep(clips, parents)
            return (self._logits(state.read(tokens[:, None])[:, 0]) + self.suppressed).log_softmax(-1)

        budgets = [min(token_budget(seconds), self.max_tokens) for seconds in encoded.seconds]
        found = finish(searching(first.log_softmax(-1), step, Rules(beam, {self.end}, self.spell), budgets, biases))
        return [
            [Hypothesis("", 0.0, 1)] if _is_silence(hypotheses, is_quiet) else hypotheses
            for hypotheses, is_quiet in zip(found, quiet.tolist(), strict=True)
        ]

    def language_logprobs(self, encoded: Encoded, stretches: Tensor) -> Tensor:
        state = DecoderState(self.model, encoded)
        state.audio_mask = stretches[:, None]
        start = torch.full((stretches.shape[0] * stretches.shape[1], 1), self.start, device=stretches.device)
        logits = F.linear(state.read(start), self.language_rows.to(self.model.dtype))
        return logits.float().log_softmax(-1).view(*stretches.shape[:2], -1)

    def force(self, state: DecoderState, texts: Sequence[str], languages: Sequence[str | None]) -> Forced:
        """Predict `texts`. Each clip's first target is its language, or that it has no speech."""
        inputs, wanted = [], []
        for text, language in zip(texts, languages, strict=True):
            prompt, words = self._prompt(language), self.tokenize(text)
            inputs.append(torch.tensor([self.start, *prompt, *words]))
            # The task tokens are given, never predicted.
            opening = prompt[0] if text else self.no_speech
            wanted.append(torch.tensor([opening, *[-1] * len(self.task), *words, self.end]))
        hidden = state.read(pad_sequence(inputs, batch_first=True).to(self.model.device))
        targets = pad_sequence(wanted, batch_first=True, padding_value=-1).to(hidden.device)
        places = (targets >= 0).nonzero(as_tuple=True)
        return Forced(self._logits(hidden[places]), targets[places], places[0], hidden[places])

    def _token_logprobs(
        self, state: DecoderState, texts: Sequence[str], languages: Sequence[str | None]
    ) -> list[Tensor]:
        """For each text, those of its tokens and of the end token."""
        forced = self.force(state, texts, languages)
        logprobs = -F.cross_entropy(forced.logits, forced.targets, reduction="none")
        return [row[1:] for row in logprobs.split([*map(self.count_targets, texts)])]

    def score(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Tensor:
        return torch.stack(
            [row.sum() for row in self._token_logprobs(DecoderState(self.model, encoded), texts, languages)]
        )

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> list[Alignment]:
        """By the heads that follow the speech: as it predicts a token, the decoder attends to where that is said."""
        state = DecoderState(self.model, encoded)
        logprobs = self._token_logprobs(state, texts, languages)
        weights = torch.stack([state.attention(layer, head) for layer, head in self.alignment_heads], 1)
        found = []
        for text, heads, own, seconds in zip(texts, weights, logprobs, encoded.seconds, strict=True):
            tokens = self.tokenize(text)
            rows = heads[:, len(self.task) : len(self.task) + len(tokens) + 2, : 1 + int(seconds * FRAME_RATE)]
            affinity = ((rows - rows.mean(1, keepdim=True)) / (rows.std(1, keepdim=True) + 1e-9)).mean(0)
            found.append(Alignment(self.offsets(tokens), monotonic(affinity)[1:], own[:-1].tolist()))
        return found

    def loss(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        forced = self.force(DecoderState(self.model, encoded), texts, languages)
        logprobs = forced.logits.log_softmax(-1)
        costs = F.nll_loss(logprobs, forced.targets, reduction="none")
        if stock is None:
            return costs, None
        with torch.no_grad():
            teacher = self.force(DecoderState(self.model, stock), texts, languages).logits.log_softmax(-1)
        divergence = F.kl_div(logprobs, teacher, reduction="none", log_target=True).sum(-1)
        # The teacher invents words in silence, so it teaches speech only. There it alone teaches the
        # language: labels would draw every other language towards the few in the data.
        speech = torch.tensor([bool(text) for text in texts], device=costs.device)[forced.rows]
        opening = forced.rows.diff(prepend=forced.rows.new_full((1,), -1)) > 0
        return costs[~(speech & opening)], divergence[speech]


def _is_silence(hypotheses: Sequence[Hypothesis], quiet: bool) -> bool:
    best = hypotheses[0]
    wordless = not any(map(str.isalnum, best.text))
    # Scored per token, a long invention could beat an empty hypothesis that is far likelier.
    empty = not max(hypotheses, key=lambda hypothesis: hypothesis.logprob).text
    return wordless or (quiet and (empty or best.runaway or best.mean_logprob < UNSURE_LOGPROB))
