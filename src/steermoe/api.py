"""The Python interface to a loaded model."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from steermoe.audio.reading import Audio, audio_name
from steermoe.chat.choice import choose_writer
from steermoe.chat.dialogue import Conversation, check_question
from steermoe.chat.hearing import Recognised, hear, hear_recordings
from steermoe.decoding.turns import Turn, row_languages
from steermoe.errors import SteerMoEError
from steermoe.evaluation.inspection import GROUP_CLIPS, MOST_GROUPS, Inspection, inspect
from steermoe.evaluation.report import Report, evaluate
from steermoe.live import Live, warm_up
from steermoe.manifest import Row, StrPath, read_manifest, rows_of
from steermoe.models.model import SteerMoE
from steermoe.options import ANSWER_TOKENS, DecodeOptions, Grouping, Precision
from steermoe.recordings import Recording, Watch, transcribe
from steermoe.runtime.placement import choose_placement
from steermoe.store import load_model
from steermoe.transcripts.results import Transcript


def load(
    model: StrPath = "default",
    *,
    llm: StrPath | None = None,
    device: str = "auto",
    dtype: Precision = "auto",
    distributed: bool = False,
) -> "Model":
    """A shipped model, "default", "whisper" or "paper"; a model folder or hub id; or a stock Parakeet or Whisper.

    `llm` answers questions in the place of the model's own: a hub id, a folder, or the address of a server.
    With `distributed`, the processes of `torchrun` or `accelerate launch` share the work of `evaluate`.
    """
    return Model(load_model(model, choose_placement(device, dtype, distributed)), llm)


def _recording(audio: Audio | Row, rate: int | None = None) -> Recording:
    return Recording(audio) if isinstance(audio, Row) else Recording(Row.of(audio_name(audio)), audio, rate)


class Model:
    """Audio is a path, a binary file, its bytes, or an array with its `rate`. For `options`, see `DecodeOptions`.

    Several threads may call one model. They take turns, a batch at a time.
    """

    def __init__(self, core: SteerMoE, llm: StrPath | None = None) -> None:
        self.core, self.writer = core, choose_writer(core, None if llm is None else str(llm))

    def transcribe(self, audio: Audio, *, rate: int | None = None, **options: Any) -> Transcript:
        """Transcribe a recording of any length."""
        (result,) = transcribe(self.core, [_recording(audio, rate)], DecodeOptions.of(options))
        if isinstance(result, SteerMoEError):
            raise result
        return result

    def transcribe_many(
        self, recordings: Iterable[Audio | Row], *, watch: Watch = iter, **options: Any
    ) -> Iterator[Transcript | SteerMoEError]:
        """Transcribe files or manifest rows in shared batches, in order. A bad one yields its error; the rest go on.

        Rows of one `session` are each other's context. `watch` wraps the stream of segments, to show progress.
        """
        return transcribe(self.core, [*map(_recording, recordings)], DecodeOptions.of(options), watch)

    def session(self, *, partials: bool = True, revisions: bool = True, **options: Any) -> Live:
        """For a conversation whose audio comes in pieces: `push` samples, read `events`, and `close` it."""
        live = Live(self.core, settings := DecodeOptions.of(options), partials, revisions)
        warm_up(self.core, settings)
        return live

    def chat(self, audio: Audio | Transcript | None = None, *, rate: int | None = None, **options: Any) -> Conversation:
        """Questions about `audio`, which is recognised once. A transcript is not recognised again."""
        settings = DecodeOptions.of(options)
        if audio is None:
            return Conversation(self.writer, [])
        as_text = not self.writer.hears
        (heard,) = (
            hear(self.core, [Recognised(audio.id, audio.segments)], as_text)
            if isinstance(audio, Transcript)
            else hear_recordings(self.core, [_recording(audio, rate)], settings, as_text)
        )
        if isinstance(heard, SteerMoEError):
            raise heard
        return Conversation(self.writer, [heard])

    def ask(self, question: str, audio: Audio | Transcript | None = None, **options: Any) -> str:
        """Answer a question about `audio`. Without audio this is the plain LLM, decoded greedily."""
        return "".join(self.ask_stream(question, audio, **options))

    def ask_stream(
        self, question: str, audio: Audio | Transcript | None = None, *, max_tokens: int = ANSWER_TOKENS, **options: Any
    ) -> Iterator[str]:
        """The answer of `ask`, in pieces as it is written."""
        check_question(question)
        return self.chat(audio, **options).ask_stream(question, max_tokens)

    def evaluate(self, manifest: StrPath, *, parts: bool = False, contexts: bool = False, **options: Any) -> Report:
        """Score transcripts against `text` and answers against `answer`.

        `parts` adds what the draft, the LLM and its audio each give; `contexts`, what each kind of context does.
        """
        settings = DecodeOptions.of(options)
        return evaluate(
            self.core, read_manifest(manifest, settings.encoding), settings, manifest, parts, contexts, self.writer
        )

    def inspect(
        self, source: StrPath | None = None, *, by: Grouping = "language", encoding: str = "utf-8-sig"
    ) -> Inspection:
        """The aligner's size and scales; and its gates, on a clip or on the rows of a manifest grouped `by` a field."""
        groups: dict[str, list[Row]] = {}
        for row in [] if source is None else rows_of(source, encoding):
            groups.setdefault(getattr(row, by) or "all", []).append(row)
        window = self.core.encoder.window
        return inspect(
            self.core,
            {
                name: (
                    Turn(row.id, row.read(window), row_languages(self.core, row.id, row.language))
                    for row in rows[:GROUP_CLIPS]
                )
                for name, rows in islice(groups.items(), MOST_GROUPS)
            },
        )
