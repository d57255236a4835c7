"""What the LLM gets of a recording: its words, and for one clip its audio tokens or the name of its sound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from steermoe.decoding.turns import End, Turn, in_batches
from steermoe.errors import SteerMoEError
from steermoe.models.model import SteerMoE
from steermoe.models.sound_id import UNKNOWN, sound_features
from steermoe.options import DecodeOptions
from steermoe.recordings import Reader, Recording, gather
from steermoe.runtime.batching import map_grouped
from steermoe.session import recognize
from steermoe.transcripts.results import Segment, join_texts

SOUND, SOUND_TOKENS = "What is making this sound?", 24


@dataclass(frozen=True)
class Heard:
    segments: Sequence[Segment]
    audio: Tensor | None = None
    sound: str = ""  # its name, if it has no speech
    taught: bool = False  # the audio tokens were trained for questions, so the prompt has to be that of their training


@dataclass(frozen=True)
class Recognised:
    name: str
    segments: Sequence[Segment]
    clip: Turn | None = None  # if it is one turn

    @property
    def has_speech(self) -> bool:
        return any(segment.text for segment in self.segments)


def listener(model: SteerMoE, said: Sequence[Segment]) -> SteerMoE | None:
    """The model that tells the LLM more of a clip than these words. A fallback is loaded only for sounds."""
    spoken = [segment for segment in said if segment.text]
    if model.config.sounds and not spoken:
        return model
    if model.config.llm_hears and not model.config.architecture.is_cascade:
        return None if model.config.sounds else model  # such audio tokens would name a sound for any clip
    if model.config.llm_hears and len(spoken) == 1 and spoken[0].language in (*model.decoder.languages, None):
        return model
    if model.config.architecture.fallback is None or spoken:
        return None
    fallback = model.fallback
    same_llm = fallback.config.architecture.llm == model.config.architecture.llm
    return fallback if fallback.config.sounds or (same_llm and fallback.config.llm_hears) else None


def audio_tokens(model: SteerMoE, clips: Sequence[tuple[Turn, Sequence[Segment]]]) -> list[Tensor]:
    """For each clip, given what was said in it."""

    def work(batch: list[Turn]) -> list[Tensor]:
        samples, tail = [turn.samples for turn in batch], model.config.kept_tail
        said = [clips[int(turn.id)][1] for turn in batch]
        languages = [next((segment.language for segment in own if segment.text), None) for own in said]
        encoded = model.encoder.encode(samples, languages) if tail is None else model.encoder.encode_kept(samples, tail)
        texts = [join_texts((segment.text, segment.language) for segment in own) for own in said]
        return model.projector.project(model.projector.hear(encoded, texts, languages), transcribing=False)

    return in_batches(model, work, [replace(turn, id=str(index)) for index, (turn, _) in enumerate(clips)])


def name_sound(model: SteerMoE, clip: Turn) -> str:
    with model.lock:
        return model.sounds.name(sound_features(model.encoder.stock_layers(clip.samples)))


@torch.inference_mode()
def hear(model: SteerMoE, found: Sequence[Recognised], as_text: bool) -> list[Heard | SteerMoEError]:
    """`as_text` is for another LLM than the model's own."""
    wanted = [i for i, own in enumerate(found) if own.clip and not (as_text and own.has_speech)]
    listeners = {index: own for index in wanted if (own := listener(model, found[index].segments))}
    named = {index for index, own in listeners.items() if own.config.sounds and not found[index].has_speech}
    hearers = {index: own for index, own in listeners.items() if index not in named}
    clips = [(clip, found[index].segments) for index in hearers if (clip := found[index].clip)]
    audio = dict(zip(hearers, map_grouped(audio_tokens, clips, list(hearers.values())), strict=True))

    def heard(index: int, own: Recognised) -> Heard | SteerMoEError:
        if own.clip and index in named:
            return Heard(own.segments, sound=name_sound(listeners[index], own.clip))
        if index not in audio:  # without words either, the LLM would make something up
            return Heard(own.segments) if own.has_speech else no_speech(own.name)
        if not as_text:
            return Heard(
                own.segments, audio[index], taught="answer" in hearers[index].config.skills or not own.has_speech
            )
        with model.lock:
            (name,) = model.llm.write([model.llm.chat.prompt(SOUND, audio[index])], [SOUND_TOKENS])
        return Heard(own.segments, sound=name.text or UNKNOWN)

    return [*map(heard, range(len(found)), found)]


def hear_recordings(
    model: SteerMoE, recordings: Sequence[Recording], options: DecodeOptions, as_text: bool = False
) -> list[Heard | SteerMoEError]:
    clips: dict[int, Turn] = {}

    def noting_clips() -> Iterator[Turn | End]:
        index = 0
        for item in Reader(model, options).stream(recordings):
            if isinstance(item, Turn) and item.id == recordings[index].row.id:
                clips[index] = item
            index += isinstance(item, End)
            yield item

    stream = noting_clips()
    items = recognize(model, stream, options) if model.config.modes else (i for i in stream if isinstance(i, End))
    ends, found = [], []
    for index, (end, segments) in enumerate(gather(items)):
        ends.append(end)
        found.append(Recognised(end.id, segments, None if end.error else clips.get(index)))
    return [end.error or own for end, own in zip(ends, hear(model, found, as_text), strict=True)]


def no_speech(name: str) -> SteerMoEError:
    return SteerMoEError(f"{name}: has no speech, and this model hears nothing but words in it")
