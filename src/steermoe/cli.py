"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import atexit
import gc
import io
import json
import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import steermoe
from steermoe.errors import SteerMoEError
from steermoe.options import (
    ANSWER_TOKENS,
    BEAM,
    Decode,
    DecodeOptions,
    Format,
    Grouping,
    Limits,
    Precision,
    Script,
    Sides,
)

app = typer.Typer(
    help="Ears for a frozen LLM: transcribe, ask about audio, and train the aligner between them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
log = logging.getLogger("steermoe")

ModelName = Annotated[
    str, Option("--model", help="default, whisper, paper, a model folder, a hub id, or a stock model.")
]
Answerer = Annotated[
    str | None, Option("--llm", help="Another LLM to answer: a hub id, a folder, or an OpenAI-compatible server's URL.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps...")]
Dtype = Annotated[Precision, Option(help="The precision of the frozen models.")]
Mode = Annotated[Decode | None, Option(help="By default the model's best. llm is the paper's system.")]
Beam = Annotated[int, Option(help="1 is greedy.")]
Language = Annotated[
    str | None, Option(help="A code (en), a set to detect among (zh,en), or auto. By default a row's own, else auto.")
]
Encoding = Annotated[str, Option(help="Of the manifests and other text files.", show_default="UTF-8")]
Context = Annotated[Sides | None, Option(help="Which neighbouring turns are read. By default the model's best.")]
Keyword = Annotated[list[str] | None, Option(help="A name or term, spelt as it is to be written; may be repeated.")]
KeywordFile = Annotated[Path | None, Option("--keywords", help="A text file with a keyword on each line.")]
Hanzi = Annotated[Script | None, Option(help="Of Mandarin. By default simplified.")]
Speakers = Annotated[bool, Option("--speakers", help="Tell the voices apart.")]
SpeakerCount = Annotated[int | None, Option(min=1, help="How many there are, if you know; implies --speakers.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("steermoe", version("steermoe"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print it.")] = False,
) -> None:
    pass


def _keywords(words: list[str] | None, file: Path | None, encoding: str) -> list[str]:
    from steermoe.manifest import read_lines

    return [*(words or ()), *(line.lstrip("\ufeff") for line in (read_lines(file, encoding) if file else ()))]


@app.command()
def transcribe(
    inputs: Annotated[
        list[Path],
        Argument(help="Audio or video files, folders, manifests (.jsonl), or - for standard input.", readable=False),
    ],
    model: ModelName = "default",
    decode: Mode = None,
    beam: Beam = BEAM,
    language: Language = None,
    context: Context = None,
    keyword: Keyword = None,
    keyword_file: KeywordFile = None,
    script: Hanzi = None,
    words: Annotated[bool, Option("--words", help="Give each word its times, in json.")] = False,
    speakers: Speakers = False,
    speaker_count: SpeakerCount = None,
    turns: Annotated[Path | None, Option(help="Turns that you already have: an RTTM file or a manifest.")] = None,
    track: Annotated[
        int | None, Option(min=0, help="Of several audio tracks, from 0. By default the one that a player would play.")
    ] = None,
    translate: Annotated[bool, Option("--translate", help="Into English, with each turn's times.")] = False,
    format: Annotated[Format | None, Option(help="By default txt, or jsonl for a manifest.")] = None,
    output_dir: Annotated[
        Path | None, Option(help="Write a file for each input here; a rerun skips those that are done.")
    ] = None,
    live: Annotated[bool, Option("--live", help="Print each turn of standard input as soon as it ends.")] = False,
    rate: Annotated[
        int | None, Option(min=8000, max=192_000, help="With --live: the input is bare 16-bit samples at this rate.")
    ] = None,
    encoding: Encoding = "utf-8-sig",
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Transcribe recordings of any length."""
    keywords = _keywords(keyword, keyword_file, encoding)
    voices = speaker_count or speakers
    options = DecodeOptions(
        decode, beam, language, context, keywords, script, words, voices, turns, encoding, track, translate
    )
    if live or rate:
        if not live or inputs != [Path("-")] or output_dir or track is not None:
            raise SteerMoEError("live audio is read by `transcribe - --live`, which takes no --output-dir or --track")
        from steermoe import captions
        from steermoe.audio.streams import read_pipe

        return captions.run(read_pipe(sys.stdin.buffer, rate), lambda: _load(model, device, dtype), options, format)
    from steermoe import jobs
    from steermoe.runtime.placement import choose_placement

    ranks = choose_placement(device, dtype, distributed=True).ranks
    whole = jobs.run(inputs, model, lambda: _load(model, device, dtype), options, format, output_dir, ranks)
    raise typer.Exit(not whole)


@app.command()
def listen(
    microphone: Annotated[str | None, Option(help="Its number, or a part of its name.")] = None,
    model: ModelName = "default",
    decode: Mode = None,
    beam: Beam = BEAM,
    language: Language = None,
    context: Context = None,
    keyword: Keyword = None,
    keyword_file: KeywordFile = None,
    script: Hanzi = None,
    format: Annotated[Format | None, Option(help="txt, or jsonl with partial words and revisions.")] = None,
    encoding: Encoding = "utf-8-sig",
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Transcribe a microphone, until Ctrl-C."""
    options = DecodeOptions(decode, beam, language, context, _keywords(keyword, keyword_file, encoding), script)
    from steermoe import captions
    from steermoe.audio.streams import read_microphone

    captions.run(read_microphone(microphone), lambda: _load(model, device, dtype), options, format)


@app.command()
def ask(
    question: str,
    audio: Annotated[
        Path | None, Option(help="A file, or - for standard input. Without it, the plain LLM answers.", readable=False)
    ] = None,
    transcript: Annotated[Path | None, Option(help="Instead of audio: what transcribe --format json wrote.")] = None,
    then: Annotated[list[str] | None, Option(help="A question that follows up; may be repeated.")] = None,
    model: ModelName = "default",
    llm: Answerer = None,
    language: Language = None,
    keyword: Keyword = None,
    keyword_file: KeywordFile = None,
    speakers: Speakers = False,
    max_tokens: Annotated[int, Option(help="The longest answer.")] = ANSWER_TOKENS,
    encoding: Encoding = "utf-8-sig",
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Answer a question, about a recording or not."""
    from steermoe.chat.dialogue import check_question
    from steermoe.transcripts.reading import read_transcript

    if audio and transcript:
        raise SteerMoEError("give either --audio or --transcript")
    for own in (questions := [question, *(then or ())]):
        check_question(own)
    source = read_transcript(transcript, encoding) if transcript else sys.stdin.buffer if audio == Path("-") else audio
    keywords = _keywords(keyword, keyword_file, encoding)
    chat = _load(model, device, dtype, llm=llm).chat(source, language=language, keywords=keywords, speakers=speakers)
    for index, own in enumerate(questions):
        print(end="\n" * bool(index))
        for piece in chat.ask_stream(own, max_tokens):
            print(piece, end="", flush=True)
        print()


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A YAML file, or a shipped recipe such as adapt, base or digits.")],
    overrides: Annotated[list[str] | None, Argument(help="Changes to the recipe, as key.path=value.")] = None,
    train: Annotated[list[Path] | None, Option(help="A manifest; may be repeated.")] = None,
    valid: Annotated[Path | None, Option(help="By default whole sessions or speakers are held out.")] = None,
    output: Annotated[Path | None, Option(help="The model folder; by default runs/RECIPE.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the data and size the run; load no weights.")
    ] = False,
    encoding: Annotated[str | None, Option(help="Of the manifests; by default UTF-8.")] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    _hide_loading_bars()
    options: dict[str, Any] = {
        "valid": valid,
        "overrides": overrides or (),
        "encoding": encoding,
        "device": device,
        "dtype": dtype,
    }
    if dry_run:
        print(steermoe.dry_run(recipe, train or (), **options).summary())
        return
    result = steermoe.train(recipe, train or (), output=output, **options)
    if result.rank == 0:
        print(f"{result.summary()}\nsaved in {result.folder}".strip())


@app.command()
def evaluate(
    manifest: Path,
    model: ModelName = "default",
    decode: Mode = None,
    beam: Beam = BEAM,
    language: Language = None,
    context: Context = None,
    keyword: Keyword = None,
    keyword_file: KeywordFile = None,
    script: Hanzi = None,
    speakers: Speakers = False,
    parts: Annotated[bool, Option("--parts", help="Also show what the draft, the LLM and its audio each add.")] = False,
    contexts: Annotated[bool, Option("--contexts", help="Also compare every kind of context.")] = False,
    output: Annotated[Path | None, Option(help="A folder for hypotheses.jsonl, report.json and report.html.")] = None,
    encoding: Encoding = "utf-8-sig",
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Run a model over a manifest and score its transcripts and answers."""
    keywords = _keywords(keyword, keyword_file, encoding)
    options = DecodeOptions(decode, beam, language, context, keywords, script, speakers=speakers, encoding=encoding)
    report = _load(model, device, dtype, distributed=True).evaluate(
        manifest, parts=parts, contexts=contexts, **asdict(options)
    )
    if report.rank:
        return
    for refusal in report.refused:
        log.error("error: %s", refusal)
    print(report.summary())
    if output:
        report.save(output)
    raise typer.Exit(bool(report.refused))


@app.command()
def score(
    references: Path,
    hypotheses: Path,
    baseline: Annotated[Path | None, Option(help="Another system's hypotheses, for a paired interval.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Score hypotheses against a manifest; both are JSON Lines with utt_id and text."""
    from steermoe.evaluation.summary import summarize

    result = steermoe.score(references, hypotheses, baseline=baseline, encoding=encoding)
    print(json.dumps(asdict(result)) if as_json else summarize({"error rate": result}))


@app.command()
def prepare(
    layout: Annotated[
        str,
        Argument(
            help="librispeech, aishell2, clotho-aqa, commonvoice, mlc-slm, kaldi, lhotse, parquet, csv or folder."
        ),
    ],
    source: Annotated[Path, Argument(help="The corpus: one split's folder or file.", readable=False)],
    output: Annotated[Path, Option(help="The manifest to write.")],
    language: Annotated[str | None, Option(help="A code for every row. By default the corpus's own.")] = None,
    encoding: Annotated[str, Option(help="Of the corpus's text files.", show_default="UTF-8")] = "utf-8-sig",
) -> None:
    """Turn a corpus into a manifest."""
    print(steermoe.prepare(layout, source, output, language=language, encoding=encoding).summary())


@app.command()
def inspect(
    source: Annotated[Path | None, Argument(help="An audio file, or a manifest (.jsonl).", readable=False)] = None,
    model: ModelName = "default",
    by: Annotated[
        Grouping, Option(help="How to group a manifest's rows; the first 20 of the first 12 groups are used.")
    ] = "language",
    picture: Annotated[Path | None, Option(help="A PNG file to draw the experts in.")] = None,
    masks: Annotated[Path | None, Option(help="A PNG file to draw the attention masks of three turns in.")] = None,
    encoding: Encoding = "utf-8-sig",
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Show a model's parameter counts and layer scales, and which experts fire."""
    found = _load(model, device, dtype).inspect(source, by=by, encoding=encoding)
    print(found.summary())
    if picture:
        found.draw(picture)
    if masks:
        found.draw_masks(masks)


@app.command()
def serve(
    model: ModelName = "default",
    llm: Answerer = None,
    host: Annotated[str, Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    api_key: Annotated[str | None, Option(envvar="STEERMOE_API_KEY", help="What clients must send.")] = None,
    decode: Mode = None,
    beam: Beam = BEAM,
    context: Context = None,
    max_requests: Annotated[int, Option(min=1, help="Running or waiting; more get 429.")] = Limits.requests,
    max_megabytes: Annotated[float, Option(min=0, help="Of an upload.")] = Limits.megabytes,
    max_hours: Annotated[float, Option(min=0, help="Of the audio in an upload.")] = Limits.hours,
    allow_origin: Annotated[
        list[str] | None, Option(help="A site whose pages may call it, as https://example.org; may be repeated.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Serve OpenAI's transcription and chat API, and a page for browsers."""
    from steermoe.server.run import serve

    options = DecodeOptions(decode, beam, context=context)
    limits = Limits(max_requests, max_megabytes, max_hours, tuple(allow_origin or ()))
    serve(lambda: _load(model, device, dtype, llm=llm), options, host, port, api_key, limits)


def _hide_loading_bars() -> None:
    """Show the bars of downloads and of loading only on a terminal."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        disable_progress_bars()  # transformers follows this when it is imported


def _load(
    model: str, device: str, dtype: Precision, distributed: bool = False, llm: str | None = None
) -> "steermoe.Model":
    _hide_loading_bars()
    return steermoe.load(model, llm=llm, device=device, dtype=dtype, distributed=distributed)


class _Notes(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from steermoe.progress import console

        console.print(record.getMessage())


def _tune_process() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; torch reads this as it is imported
    # torch and transformers make a great many objects, which the collector would walk often, and at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # transcripts are in any script, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    _tune_process()
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    try:
        try:
            app(prog_name="steermoe")
        finally:
            sys.stdout.flush()
    except SteerMoEError as error:
        log.error("error: %s", error)
        sys.exit(1)
    except OSError as error:  # of the process, not of an input: a full standard output, or too few file handles
        print(f"error: {error.filename or 'the system'}: {error.strerror or error}", file=sys.stderr)
        sys.stdout = io.StringIO()  # or Python would try to write the rest as it exits
        sys.exit(1)
