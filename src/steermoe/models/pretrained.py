"""Base models and tokenizers through transformers. It takes seconds to import, so only their users import this."""

from contextlib import suppress
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from steermoe.errors import SteerMoEError, first_line, naming
from steermoe.models.config import Base
from steermoe.models.hub import LOADING, cached, check_unchanged
from steermoe.models.weights import check_complete, check_finite, fill
from steermoe.runtime.placement import Placement


def pretrained(loader: Any, base: Base, **options: Any) -> Any:
    """From the cache if all of it is there, so that a hub which does not answer holds nothing up."""
    with naming(base.id), LOADING:
        try:
            with suppress(OSError):
                # Without its files a tokenizer loads as an empty one, where any other loader fails.
                if file := cached(base, "tokenizer.json" if loader is AutoTokenizer else "config.json"):
                    return loader.from_pretrained(file.parent, trust_remote_code=False, **options)
            return loader.from_pretrained(base.id, revision=base.revision, trust_remote_code=False, **options)
        except (ValueError, SafetensorError) as error:
            raise SteerMoEError(f"{base.id}: {first_line(error)}") from error


def _stored(loader: Any, base: Base, dtype: torch.dtype | str = "auto") -> Any:
    model, report = pretrained(loader, base, dtype=dtype, use_safetensors=True, output_loading_info=True)
    check_complete(report["missing_keys"], base)  # transformers fills these with random numbers
    return model


@torch.inference_mode(False)  # gradients must be able to pass through, wherever it is first needed
def frozen(loader: Any, base: Base, placement: Placement) -> Any:
    """Load weights that never train; on the meta device, their shapes alone. Nothing is unpickled."""
    if placement.int8 or placement.device.type == "meta":
        with LOADING, init_empty_weights():
            model = loader.from_config(pretrained(AutoConfig, base), dtype=placement.dtype)
        with suppress(SteerMoEError):  # not every model has one
            model.generation_config = pretrained(GenerationConfig, base)
        model.tie_weights()
        fill(model, base, placement, lambda: _stored(loader, base).state_dict())
        return model
    check_unchanged(base)
    check_finite((model := _stored(loader, base, placement.dtype)).state_dict(), base.id)
    return model.requires_grad_(False).eval().to(placement.device)


def causal_llm(base: Base, placement: Placement) -> Any:
    return frozen(AutoModelForCausalLM, base, placement)


def stored_llm(base: Base) -> dict[str, torch.Tensor]:
    return _stored(AutoModelForCausalLM, base).state_dict()


def load_tokenizer(base: Base) -> Any:
    return pretrained(AutoTokenizer, base)


def llm_width(base: Base) -> int:
    """Whatever its config calls it."""
    return pretrained(AutoConfig, base).get_text_config().hidden_size
