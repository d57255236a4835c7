"""LoRA on attention and feed-forward layers: the paper's baseline in the encoder, and an option in the LLM."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

ADAPTER = "default"


class LoRA(nn.Module):
    """peft puts the weights inside the blocks; this holds them too, so that they train and save with the aligner."""

    def __init__(self, blocks: nn.ModuleList, rank: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model  # seconds to import, and few models need it

        super().__init__()
        linear = [name for name, part in blocks.named_modules() if type(part) is nn.Linear and "pointwise" not in name]
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=linear), blocks)
        self._layers = [blocks.get_submodule(name) for name in linear]
        self.weights = nn.ParameterDict()
        for name, parameter in blocks.named_parameters():
            if ".lora_" in name:
                parameter.data = parameter.data.float()
                self.weights[name.removesuffix(f".{ADAPTER}.weight").replace(".", "-")] = parameter

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        self._scale(0)
        try:
            yield
        finally:
            self._scale(1)

    def _scale(self, scale: float) -> None:
        for layer in self._layers:
            layer.set_scale(ADAPTER, scale)  # type: ignore[operator]
