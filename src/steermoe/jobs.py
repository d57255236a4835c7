"""`steermoe transcribe`: from a list of files, folders and manifests to printed or saved transcripts."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from steermoe.api import Model
from steermoe.corpora.header import read_header
from steermoe.corpora.source import AUDIO, files_under
from steermoe.decoding.turns import End
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row, is_manifest, rows_of, sessions
from steermoe.options import DecodeOptions, Format
from steermoe.progress import bar
from steermoe.recordings import in_order
from steermoe.runtime.ranks import Ranks
from steermoe.store import find_model
from steermoe.transcripts.formats import FORMATS, TIMED
from steermoe.transcripts.outputs import OutputFolder
from steermoe.transcripts.results import Segment, Transcript
from steermoe.transcripts.sessions import save_session, saved_session

STANDARD_INPUT = Path("-")
SESSIONS_AT_ONCE = 16  # that each process transcribes between two exchanges

Result = Transcript | SteerMoEError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """An input, which gets one output."""

    path: Path
    rows: list[Row]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys([self.path, *(Path(row.audio) for row in self.rows)]))


@dataclass(frozen=True)
class Part:
    """Rows that one process has to transcribe together, by their places among those of all inputs."""

    rows: dict[int, Row]
    file: Path | None = None  # where their transcripts are kept until their manifest is done


def _recordings(folder: Path) -> list[Path]:
    """The endings of its other files are named, in case some are recordings after all."""
    files = files_under(folder, [""])
    if others := Counter(path.suffix.lower() or "no ending" for path in files if path.suffix.lower() not in AUDIO):
        counts = ", ".join(f"{ending} ({count})" for ending, count in others.most_common())
        log.info("%s: passing over files that are not named like audio or video: %s", folder, counts)
    return [path for path in files if path.suffix.lower() in AUDIO]


def _jobs(inputs: Sequence[Path], encoding: str) -> Iterator[Job]:
    """A manifest that cannot be read is reported, and has no rows."""
    for given in inputs:
        for path in (_recordings(given) if given.is_dir() else None) or [given]:
            try:
                rows = rows_of(path, encoding)
            except SteerMoEError as error:
                log.error("error: %s", error)
                rows = []
            # Two manifests may well use the same names for their sessions.
            yield Job(path, [replace(row, session=row.session and f"{path}/{row.session}") for row in rows])


def _model_state(name: str) -> object:
    config, weights = find_model(name)
    return config, weights and weights.is_file() and weights.stat().st_mtime_ns


def run(
    inputs: Sequence[Path],
    name: str,
    load: Callable[[], Model],
    options: DecodeOptions,
    format: Format | None,
    output: Path | None,
    ranks: Ranks,
) -> bool:
    """Returns whether every input was transcribed. The `ranks` share the sessions, and the first writes the results."""
    jobs = list(_jobs(inputs, options.encoding))
    whole, jobs = all(job.rows for job in jobs), [job for job in jobs if job.rows]
    format = format or ("jsonl" if any(map(is_manifest, inputs)) else "txt")
    if format in TIMED:
        if (len(jobs) > 1 and not output) or any(len({row.audio for row in job.rows}) > 1 for job in jobs):
            raise SteerMoEError(f"{format} holds one recording: give the audio files themselves, and --output-dir")
        options = replace(options, words=True)
    folder = OutputFolder(output, format, (_model_state(name), options)) if output else None
    turns = [Path(options.turns)] if options.turns else []
    if folder:
        done = ranks.first(lambda: [folder.finished(job.files + turns) for job in jobs])
        for job, path in zip(jobs, done, strict=True):
            if path:
                log.info("%s: already in %s", job.path, path)
        left = [job for job, path in zip(jobs, done, strict=True) if not path]
        if turns and len(left) == 1:  # a lone recording would be given any other's turns, so all are done again
            folder.taken.clear()
        else:
            jobs = left
    if not jobs:
        return whole
    parts = _parts(jobs, folder, together=bool(turns))
    results = _in_order(parts, ranks.map(partial(_transcribe, load(), options), parts, SESSIONS_AT_ONCE))
    if not ranks.is_first:
        deque(results, 0)
        return True
    for job in jobs:
        transcripts = []
        for result in islice(results, len(job.rows)):
            if isinstance(result, SteerMoEError):
                log.error("error: %s", result)
                continue
            if result.runaway:
                log.warning("%s: the decoder looped or ran out of tokens; words may be missing", result.id)
            transcripts.append(result)
            if not folder and format not in TIMED:
                print(FORMATS[format](result), end="", flush=True)
        complete = len(transcripts) == len(job.rows) and not any(found.lost for found in transcripts)
        whole &= complete
        if transcripts and format in TIMED:
            transcripts = [Transcript(str(job.path), tuple(part for found in transcripts for part in found.segments))]
        content = "".join(map(FORMATS[format], transcripts))
        if folder and transcripts:
            try:
                log.info("%s -> %s", job.path, folder.write(job.files + turns, content, complete))
            except SteerMoEError as error:
                log.error("error: %s", error)
                whole = False
        elif format in TIMED:
            print(content, end="", flush=True)
    deque(results, 0)  # the other ranks wait for the last exchange
    _forget(parts if whole else ())
    return whole


def _parts(jobs: Sequence[Job], folder: OutputFolder | None, together: bool) -> list[Part]:
    """With `--turns` all go `together`, since a lone recording would be given any other's turns."""
    if together:
        return [Part(dict(enumerate(row for job in jobs for row in job.rows)))]
    parts, first = [], 0
    for job in jobs:
        for group in (groups := sessions(job.rows)):
            own = Job(job.path, [job.rows[index] for index in group])
            file = folder.session_file(own.files, group[0]) if folder and len(groups) > 1 else None
            parts.append(Part({first + index: job.rows[index] for index in group}, file))
        first += len(job.rows)
    return parts


def _transcribe(model: Model, options: DecodeOptions, parts: Sequence[Part]) -> Iterator[Sequence[Result]]:
    saved = [saved_session(part.file) for part in parts]
    rows = [row for part, own in zip(parts, saved, strict=True) if own is None for row in part.rows.values()]
    audio = [sys.stdin.buffer if Path(row.audio) == STANDARD_INPUT else row for row in rows]
    results = model.transcribe_many(audio, watch=lambda found: _progress(found, rows), **asdict(options))
    for part, own in zip(parts, saved, strict=True):
        if own is None:
            save_session(part.file, new := list(islice(results, len(part.rows))))
        yield own or new


def _in_order(parts: Sequence[Part], results: Iterator[Sequence[Result]]) -> Iterator[Result]:
    places = [place for part in parts for place in part.rows]
    return in_order(places, chain.from_iterable(results))


def _forget(parts: Iterable[Part]) -> None:
    files = [part.file for part in parts if part.file]
    with suppress(OSError):  # the folder may hold another manifest's sessions
        for file in files:
            file.unlink(missing_ok=True)
        for parent in {file.parent for file in files}:
            parent.rmdir()


def _seconds(row: Row) -> float:
    """For the progress bar alone, so a guess will do."""
    try:
        return row.duration or (read_header(row.audio).seconds if Path(row.audio).is_file() else 0.0) or 1.0
    except SteerMoEError:
        return 1.0


def _progress(found: Iterator[Segment | End], rows: Sequence[Row]) -> Iterator[Segment | End]:
    """Pass `found` on, under a bar that counts seconds of audio."""
    with bar() as progress:
        seconds = {} if progress.disable else {row.id: _seconds(row) for row in rows}
        task, done, within = progress.add_task("Transcribing", total=round(sum(seconds.values()))), 0.0, 0.0
        for item in found:
            if isinstance(item, End):
                done, within = done + seconds.get(item.id, 0.0), 0.0
            else:
                within += item.end - item.start
            progress.update(task, completed=round(done + within))
            yield item
