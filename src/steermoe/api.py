"""The Python interface to a loaded model."""

from collections.abc import Iterable, Iterator
from itertools import islice

from steermoe.data.audio import Audio, audio_name, read_audio
from steermoe.data.manifest import Row, StrPath, read_manifest, rows_of
from steermoe.errors import SteerMoEError
from steermoe.evaluation.inspection import GROUP_CLIPS, MOST_GROUPS, Inspection, inspect
from steermoe.evaluation.report import Report, evaluate
from steermoe.model.network import Network
from steermoe.model.placement import choose_placement
from steermoe.options import ANSWER_TOKENS, BEAM, Decode, DecodeOptions, Grouping, Precision
from steermoe.recognition.answers import answer, check_question, prompts_about
from steermoe.recognition.pipeline import Turn, allowed_languages, read_turns, recognize
from steermoe.recognition.results import Transcript
from steermoe.store import load_network


def load(
    model: StrPath = "default", *, device: str = "auto", dtype: Precision = "auto", distributed: bool = False
) -> "Model":
    """The shipped model; or a model folder or hub id; or a plain Whisper, which runs as stock.

    With `distributed`, the processes of `torchrun` or `accelerate launch` share the work of `evaluate`.
    """
    return Model(load_network(model, choose_placement(device, dtype, distributed)))


class Model:
    """`decode`, `beam` and `language` are described in `DecodeOptions`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def transcribe(
        self,
        audio: Audio,
        *,
        rate: int | None = None,
        decode: Decode | None = None,
        beam: int = BEAM,
        language: str | None = None,
    ) -> Transcript:
        """Transcribe a path, the bytes of a file, or an array of samples at `rate`."""
        options = DecodeOptions(decode, beam, language)
        (result,) = recognize(self.network, [self._turn(audio, rate, language)], options)
        assert isinstance(result, Transcript)
        return result

    def transcribe_many(
        self,
        clips: Iterable[StrPath | Row],
        *,
        decode: Decode | None = None,
        beam: int = BEAM,
        language: str | None = None,
    ) -> Iterator[Transcript | SteerMoEError]:
        """Transcribe paths or manifest rows in batches, in order. A bad clip yields its error; the rest go on."""
        rows = (clip if isinstance(clip, Row) else Row.of(clip) for clip in clips)
        options = DecodeOptions(decode, beam, language)
        return recognize(self.network, read_turns(self.network, rows, language), options)

    def ask(
        self,
        question: str,
        audio: Audio | None = None,
        *,
        rate: int | None = None,
        language: str | None = None,
        max_tokens: int = ANSWER_TOKENS,
    ) -> str:
        """Answer a question about `audio`. Without audio this is the plain LLM, decoded greedily."""
        turn = None if audio is None else self._turn(audio, rate, language)
        check_question(question)
        if turn is None:
            prompts = [self.network.llm.chat.prompt(question)]
        else:
            prompts = prompts_about(self.network, [turn], [question], DecodeOptions())
            if prompts == [self.network.llm.chat.prompt(question)]:  # the LLM would make an answer up
                raise SteerMoEError(f"{turn.id}: has no speech, and this model hears nothing but words")
        return answer(self.network, prompts, max_tokens)[0].text

    def evaluate(
        self,
        manifest: StrPath,
        *,
        decode: Decode | None = None,
        beam: int = BEAM,
        language: str | None = None,
        parts: bool = False,
        encoding: str = "utf-8-sig",
    ) -> Report:
        """Score transcripts against `text` and answers against `answer`. `parts` adds what each part gives."""
        rows = read_manifest(manifest, encoding)
        return evaluate(self.network, rows, DecodeOptions(decode, beam, language), manifest, parts)

    def inspect(
        self, source: StrPath | None = None, *, by: Grouping = "language", encoding: str = "utf-8-sig"
    ) -> Inspection:
        """The aligner's size and scales; and its gates, on a clip or on the rows of a manifest grouped `by` a field."""
        groups: dict[str, list[Row]] = {}
        for row in [] if source is None else rows_of(source, encoding):
            groups.setdefault(getattr(row, by) or "all", []).append(row)
        window = self.network.encoder.window
        return inspect(
            self.network,
            {
                name: (Turn(row.id, row.read(window)) for row in rows[:GROUP_CLIPS])
                for name, rows in islice(groups.items(), MOST_GROUPS)
            },
        )

    def _turn(self, audio: Audio, rate: int | None, language: str | None) -> Turn:
        languages = allowed_languages(self.network, language)
        return Turn(audio_name(audio), read_audio(audio, self.network.encoder.window, rate=rate), languages)
