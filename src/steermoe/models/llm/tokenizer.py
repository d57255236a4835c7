"""The default LLM's tokenizer, with as much of transformers' interface as a transcript needs, without its import."""

from types import SimpleNamespace
from typing import Any

import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from steermoe.errors import naming
from steermoe.models.config import Base
from steermoe.models.hub import base_file, read_config

# transformers adapts other tokenizers as it loads them, and gives their templates functions of its own.
PLAIN = "ibm-granite/granite-4.0-350m"


class PlainTokenizer:
    def __init__(self, base: Base) -> None:
        with naming(base.id):
            self._backend = tokenizers.Tokenizer.from_str(base_file(base, "tokenizer.json").read_text("utf-8"))
            self.chat_template = base_file(base, "chat_template.jinja").read_text("utf-8")
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(self.chat_template)
        self.added_tokens_decoder = self._backend.get_added_tokens_decoder()
        self.eos_token_id = read_config(base)["eos_token_id"]

    def __call__(self, text: str, add_special_tokens: bool, return_offsets_mapping: bool) -> SimpleNamespace:
        encoding = self._backend.encode(text, add_special_tokens=add_special_tokens)
        return SimpleNamespace(input_ids=encoding.ids, offset_mapping=encoding.offsets)

    def decode(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        return self._backend.decode(tokens, skip_special_tokens)

    def apply_chat_template(self, messages: list[dict[str, str]], tokenize: bool, **settings: Any) -> str:
        assert not tokenize
        return self._template.render(messages=messages, **settings)
