"""`steermoe transcribe - --live` and `steermoe listen`: from a source of samples to printed turns."""

import json
import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict

from rich.live import Live as Display
from rich.text import Text

from steermoe.api import Model
from steermoe.audio.reading import Waveform
from steermoe.audio.streams import ReadAhead
from steermoe.errors import SteerMoEError
from steermoe.live import Live, warm_up
from steermoe.options import DecodeOptions, Format
from steermoe.progress import console, shares_terminal
from steermoe.transcripts.results import Update


def run(source: Iterable[Waveform], load: Callable[[], Model], options: DecodeOptions, format: Format | None) -> None:
    """Until the source ends, or Ctrl-C. Printed text cannot be taken back, so only `jsonl` has revisions."""
    if format not in (None, "txt", "jsonl"):
        raise SteerMoEError(f"{format} needs the whole recording: choose txt or jsonl")
    audio, as_json = ReadAhead(source), format == "jsonl"  # so that nothing is lost while the model loads
    core = load().core
    live = Live(core, options, partials=as_json or console.is_terminal, revisions=as_json)
    warm_up(core, options)
    with Display(console=console, transient=True, redirect_stdout=shares_terminal()) as display:
        for update in _updates(live, audio):
            display.update(Text(update.text if update.kind == "partial" and not as_json else "", "dim"), refresh=True)
            if as_json:
                print(_line(update), flush=True)
            elif update.kind == "final" and update.text:
                print(update.text, flush=True)


def _updates(live: Live, audio: ReadAhead) -> Iterator[Update]:
    """What was heard before an error or the first Ctrl-C still comes out."""

    def interrupted(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        audio.stop()

    before, failure = signal.signal(signal.SIGINT, interrupted), None
    try:
        for samples in audio:
            live.push(samples)
            yield from live.events()
    except SteerMoEError as error:
        failure = error
    finally:
        signal.signal(signal.SIGINT, before)
    live.close()
    yield from live.events()
    if failure:
        raise failure


def _line(update: Update) -> str:
    segments = [{name: value for name, value in asdict(own).items() if value is not None} for own in update.segments]
    fields = {"event": update.kind, "turn": update.turn, "text": update.text, "segments": segments}
    return json.dumps(fields, ensure_ascii=False)
