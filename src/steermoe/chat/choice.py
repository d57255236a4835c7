"""Which LLM answers: the model's own, another from the hub or a folder, or one behind a server."""

import re

from steermoe.chat.local import LocalWriter
from steermoe.chat.writers import Writer
from steermoe.models.config import Base
from steermoe.models.llm.loader import load_llm
from steermoe.models.model import SteerMoE


def choose_writer(model: SteerMoE, llm: str | None) -> Writer:
    if llm and re.match(r"https?://", llm, re.IGNORECASE):
        from steermoe.chat.remote import RemoteWriter

        return RemoteWriter(llm)
    own = model.config.architecture.llm
    if llm is None or (own and llm == own.id):
        return LocalWriter(model)
    return LocalWriter(model, load_llm(Base(id=llm), model.placement.exact))
