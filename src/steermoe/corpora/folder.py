"""A folder of recordings, each beside a text or subtitle file of the same name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from steermoe.corpora.source import AUDIO, Found, Source, entry, files_under
from steermoe.corpora.subtitles import subtitles
from steermoe.errors import SteerMoEError


def folder(source: Source) -> Iterator[Found]:
    for name, audio, transcript in pairs(source, [".lab", ".txt", ".vtt", ".srt"]):
        if audio is None:
            yield SteerMoEError(f"{transcript}: has no audio beside it")
        elif transcript and transcript.suffix.lower() in (".srt", ".vtt"):
            yield from subtitles(source, name, audio, transcript)
        else:
            yield entry(audio, audio, utt_id=name, text=source.text(transcript) if transcript else None)


def pairs(source: Source, endings: Sequence[str] = (".lab", ".txt")) -> Iterator[tuple[str, Path | None, Path | None]]:
    """A name within the source, its audio and its text file; one of the two may be missing. Later `endings` win."""

    def name(path: Path) -> str:
        return normalize("NFC", path.relative_to(source.path).with_suffix("").as_posix())

    files = sorted(files_under(source.folder(), endings), key=lambda path: endings.index(path.suffix.lower()))
    texts = {name(path): path for path in files}
    recordings = [(name(path), path) for path in files_under(source.path, AUDIO)]
    yield from ((key, audio, texts.get(key)) for key, audio in recordings)
    yield from ((key, None, texts[key]) for key in sorted(texts.keys() - dict(recordings).keys()))
