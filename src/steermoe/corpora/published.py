"""Corpora that have a layout of their own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from steermoe.corpora.folder import pairs
from steermoe.corpora.source import AUDIO, Entry, Found, Source, entry, files_under, split_fields
from steermoe.corpora.tables import read_table
from steermoe.errors import SteerMoEError
from steermoe.text.languages import NAMES


def librispeech(source: Source) -> Iterator[Found]:
    """A folder for each chapter, with ids of the form speaker-chapter-utterance."""
    for origin, audio, text in _listed(source, ".trans.txt"):
        chapter, _, turn = audio.stem.rpartition("-")
        place = {"speaker": chapter.partition("-")[0], "session": chapter, "turn": turn}
        yield entry(origin, audio, utt_id=audio.stem, text=text, language="en", **place)


def aishell2(source: Source) -> Iterator[Found]:
    """`trans.txt` above a folder of clips for each speaker."""
    for origin, audio, text in _listed(source, "trans.txt"):
        yield entry(origin, audio, utt_id=audio.stem, text=text, language="zh", speaker=audio.parent.name)


def clotho_aqa(source: Source) -> Iterator[Found]:
    """A row for each of the three answers to a question, whether or not they agree."""
    table = source.file(".csv")
    count: Counter[str] = Counter()
    for found in read_table(source, table, table.parent / "audio_files"):
        if isinstance(found, Entry):
            name = Path(found.audio).stem
            count[name] += 1
            found = replace(found, utt_id=f"{name}-{count[name]}")
        yield found


def commonvoice(source: Source) -> Iterator[Found]:
    """One split's table, in which quotes are part of the sentence. The first releases leave out `.mp3`.

    Spontaneous Speech keeps its clips in `audios`, and quotes its cells as a CSV does.
    """
    table = source.file(".tsv")
    spontaneous = (table.parent / "audios").is_dir()
    for found in read_table(source, table, table.parent / ("audios" if spontaneous else "clips"), quotes=spontaneous):
        if isinstance(found, Entry):
            audio = Path(found.audio)
            found = replace(found, utt_id=audio.stem, audio=found.audio + ".mp3" * (not audio.suffix))
        yield found


def mlc_slm(source: Source) -> Iterator[Found]:
    """Conversations under a folder named for their language. Speakers' labels start afresh in each."""
    for name, audio, transcript in pairs(source):
        if audio is None or transcript is None:
            yield SteerMoEError(f"{audio or transcript}: has no {'transcript' if audio else 'audio'} beside it")
            continue
        session = name.replace("/", "-")
        folders = [folder.name.lower() for folder in audio.absolute().parents[:3]]
        named = [NAMES[name] for name in folders if name in NAMES]
        # The folders within English are its accents, and one of those is Filipino.
        shared = {"session": session, "language": "en" if named[:2] == ["tl", "en"] else next(iter(named), None)}
        for number, (origin, line) in enumerate(source.lines(transcript)):
            start, end, speaker, text = split_fields(line, 4)
            if not speaker:
                yield SteerMoEError(f"{origin}: is not `start end speaker text`")
                continue
            said = {"start": start, "end": end, "speaker": f"{session}-{speaker}", "text": text}
            yield entry(origin, audio, utt_id=f"{session}-{number:04}", **said, **shared)


def _listed(source: Source, ending: str) -> Iterator[tuple[str, Path, str | None]]:
    """The origin, audio and text of each `id text` line in files with that `ending`; then any clip in none of them."""
    listings = files_under(source.folder(), [ending])
    if not listings:
        raise SteerMoEError(f"{source.path}: has no *{ending} at any depth")
    unlisted = set(files_under(source.path, AUDIO))
    for listing in listings:
        clips = {clip.stem: clip for clip in files_under(listing.parent, AUDIO)}
        for origin, line in source.lines(listing):
            name, text = split_fields(line, 2)
            audio = clips.get(name, listing.parent / f"{name}.*")  # named when it is found to be missing
            unlisted.discard(audio)
            yield origin, audio, text
    for audio in sorted(unlisted):
        yield str(audio), audio, None
