"""Lhotse's cuts: a row for each supervision."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter

from steermoe.corpora.source import Found, Source, entry, locate, recipe_folders
from steermoe.errors import SteerMoEError, naming


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Track(_Part):
    type: str
    source: str
    channels: list[int]


class Recording(_Part):
    id: str
    duration: float
    sources: list[Track]
    transforms: list[dict[str, Any]] | None = None


class Supervision(_Part):
    id: str
    start: float = 0.0  # from the start of the cut
    duration: float = 0.0
    channel: int | list[int] = 0
    text: str | None = None
    language: str | None = None
    speaker: str | None = None


class Cut(_Part):
    id: str
    type: str
    start: float = 0.0
    duration: float = 0.0
    channel: int | list[int] = 0
    supervisions: list[Supervision] = []
    recording: Recording | None = None


def lhotse(source: Source) -> Iterator[Found]:
    path = source.file(".jsonl.gz", ".jsonl", ".json.gz", ".json")
    roots = recipe_folders(path.parent)
    for origin, cut in _cuts(source, path):
        if cut.recording is None:
            yield SteerMoEError(f"{origin}: this {cut.type} has no recording of its own")
        elif any(transform.get("name") != "Resample" for transform in cut.recording.transforms or ()):
            yield SteerMoEError(f"{origin}: its audio is a transform of the file, such as a change of speed")
        else:
            for part in cut.supervisions or [Supervision(id=cut.id, duration=cut.duration, channel=cut.channel)]:
                yield _supervised(origin, cut.recording, cut.start, part, roots)


def _cuts(source: Source, path: Path) -> Iterator[tuple[str, Cut]]:
    if ".json" in path.suffixes:
        with naming(f"{path}: not a list of cuts"):
            cuts = TypeAdapter(list[Cut]).validate_json(source.text(path))
        yield from ((f"{path}, cut {cut.id}", cut) for cut in cuts)
        return
    for origin, line in source.lines(path):
        with naming(f"{origin}: not a cut"):
            cut = Cut.model_validate_json(line)
        yield origin, cut


def _supervised(origin: str, recording: Recording, offset: float, part: Supervision, roots: tuple[Path, ...]) -> Found:
    wanted = part.channel if isinstance(part.channel, list) else [part.channel]
    track = next((track for track in recording.sources if set(wanted) <= set(track.channels)), None)
    if track is None or len(wanted) not in (1, len(track.channels)):
        return SteerMoEError(f"{origin}: channels {wanted} are neither one channel nor one whole file")
    if track.type != "file":
        return SteerMoEError(f"{origin}: its audio is of type {track.type}; only files are read")
    fields = part.model_dump(include={"text", "language", "speaker"})
    if len(wanted) < len(track.channels):
        fields["channel"] = track.channels.index(wanted[0])
    start = round(offset + part.start, 6)
    if start or round(recording.duration - part.duration, 2):
        fields |= {"session": recording.id, "start": start, "duration": part.duration}
    return entry(origin, locate(track.source, *roots), utt_id=part.id, **fields)
