"""`steermoe transcribe`: from a list of files, folders and manifests to printed or saved transcripts."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

from steermoe.api import Model
from steermoe.corpora.header import read_header
from steermoe.corpora.source import AUDIO, files_under
from steermoe.decoding.turns import End
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row, is_manifest, rows_of
from steermoe.options import DecodeOptions, Format
from steermoe.progress import bar
from steermoe.store import find_model
from steermoe.transcripts.formats import FORMATS, TIMED
from steermoe.transcripts.outputs import OutputFolder
from steermoe.transcripts.results import Segment, Transcript

STANDARD_INPUT = Path("-")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """An input, which gets one output."""

    path: Path
    rows: list[Row]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys([self.path, *(Path(row.audio) for row in self.rows)]))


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
) -> bool:
    """Returns whether every input was transcribed."""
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
        done = [folder.finished(job.files + turns) for job in jobs]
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
    rows = [row for job in jobs for row in job.rows]
    audio = [sys.stdin.buffer if Path(row.audio) == STANDARD_INPUT else row for row in rows]
    results = load().transcribe_many(audio, watch=lambda found: _progress(found, rows), **asdict(options))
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
    return whole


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
