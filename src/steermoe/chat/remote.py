"""An LLM behind a server with OpenAI's chat API, such as vLLM, llama.cpp or Ollama. Only text is sent."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import openai

from steermoe.chat.writers import MAX_PROMPT_TOKENS, Ending, Piece, PromptTooLong, Settings, Unavailable
from steermoe.errors import SteerMoEError, first_line
from steermoe.models.llm.prompts import Message

KEY = "STEERMOE_LLM_KEY"
PATIENCE = 300.0  # seconds, for the first token and between two
TOKEN_BYTES = 3  # its tokenizer is unknown; English has about four
MESSAGE_TOKENS = 8  # of the chat template


class RemoteWriter:
    hears = False
    limit = MAX_PROMPT_TOKENS

    def __init__(self, address: str) -> None:
        """`address` ends as the API's paths begin, usually in /v1. After it, #NAME chooses among several models."""
        self._url, _, self._name = address.partition("#")
        if re.search(r"[@?]", self._url):
            raise SteerMoEError(f"the LLM's address takes no password or query; put its key in {KEY}")
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise SteerMoEError(f"{KEY} has characters that a header cannot hold")
        # What the environment holds for OpenAI itself must not go to another server.
        omitted: Any = {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
        self._client = openai.OpenAI(
            base_url=self._url, api_key=self._key or "none", timeout=PATIENCE, max_retries=0, default_headers=omitted
        )

    @cached_property
    def name(self) -> str:
        if self._name:
            return self._name
        with self._errors():
            names = [model.id for model in self._client.models.list().data]
        if len(names) != 1:
            raise SteerMoEError(f"{self._url}: add #NAME to choose its model; it has {', '.join(names) or 'none'}")
        return names[0]

    def count(self, text: str) -> int:
        return -(-len(text.encode()) // TOKEN_BYTES)

    def size(self, messages: Sequence[Message]) -> int:
        return sum(self.count(message.text) + MESSAGE_TOKENS for message in messages)

    def write(self, messages: Sequence[Message], settings: Settings) -> Iterator[Piece]:
        fields: Any = {
            "messages": [{"role": message.role, "content": message.text} for message in messages],
            "max_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": openai.omit if settings.seed is None else settings.seed,
            "stop": list(settings.stops) or openai.omit,
        }
        name = self.name
        with self._errors():
            usage: Any = {"include_usage": True}
            return self._read(
                self._client.chat.completions.create(model=name, stream=True, stream_options=usage, **fields)
            )

    def _read(self, chunks: Any) -> Iterator[Piece]:
        reason = usage = None
        with self._errors(), chunks:
            for chunk in chunks:
                usage = chunk.usage or usage
                for choice in chunk.choices:
                    reason = choice.finish_reason or reason
                    yield Piece(choice.delta.content or choice.delta.refusal or "")
        if reason is None or reason == "content_filter":
            raise Unavailable(f"{self._url}: {'its filter stopped' if reason else 'it broke off'} the answer")
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        yield Piece("", Ending(reason == "length", *counts))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """A server may repeat the key in its message, so the cause is not passed on as it is."""
        try:
            yield
        except Exception as error:  # while a stream is read, those of the HTTP library come through too
            body = getattr(error, "body", None)
            cause = str(body.get("message", body)) if isinstance(body, dict) else first_line(error)
            cause = cause.replace(self._key, "[the key]") if self._key else cause
            if isinstance(error, openai.BadRequestError) and re.search(r"context|too long", cause, re.IGNORECASE):
                raise PromptTooLong(f"{self._url}: {cause}") from None
            advice = f"; its key is read from {KEY}" * isinstance(error, openai.AuthenticationError)
            raise Unavailable(f"{self._url}: {cause or type(error).__name__}{advice}") from None
