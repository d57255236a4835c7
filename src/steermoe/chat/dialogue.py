"""The one way from a conversation about recordings to an answer, for `ask`, `evaluate` and the server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from steermoe.chat.examples import ON_SOUNDS, ON_SPEECH, about_sound, about_speech
from steermoe.chat.excerpts import Excerpts
from steermoe.chat.hearing import Heard
from steermoe.chat.writers import Piece, PromptTooLong, Settings, Writer
from steermoe.errors import SteerMoEError
from steermoe.models.llm.prompts import Message, about
from steermoe.options import check_text
from steermoe.transcripts.results import Segment

FRAME_TOKENS = 128  # kept free for the words around a transcript
EXAMPLES_SHARE = 0.25  # of a prompt's limit; worked examples that would take more are left out
FEWEST_TOKENS = 512  # below which a prompt that a server refuses is not shortened again
NOTE, NOTE_TOKENS = "Summarise this part of a recording, with its names, numbers and decisions.", 200
CITED_AFTER = 60.0  # seconds; the answer about a longer recording says which times it rests on


@dataclass(frozen=True)
class Said:
    role: str  # system, user or assistant
    text: str
    heard: Sequence[Heard] = ()  # the recordings that come with it


def check_question(question: str) -> None:
    if not question.strip():
        raise SteerMoEError("the question is empty")
    check_text(question, "the question")


def reply(writer: Writer, dialogue: Sequence[Said], settings: Settings) -> Iterator[Piece]:
    """A server's own limit is found by its refusals."""
    limit = writer.limit
    while True:
        try:
            pieces = writer.write(compose(writer, dialogue, limit), settings)
            break
        except PromptTooLong:
            if (limit := limit // 2) < FEWEST_TOKENS or not any(said.heard for said in dialogue):
                raise
    heard = [own for said in dialogue for own in said.heard]
    is_long = len(heard) == 1 and any(segment.start > CITED_AFTER for segment in heard[0].segments)
    return _citing(pieces, Excerpts(heard[0].segments, len)) if is_long else pieces


def compose(writer: Writer, dialogue: Sequence[Said], limit: int) -> list[Message]:
    """Every recording gives its words, in equal shares of the room. The last also gives its audio tokens."""
    heard = [(index, own) for index, said in enumerate(dialogue) for own in said.heard]
    if len(heard) == 1 and not heard[0][1].taught and dialogue[-1].role == "user":
        # It goes with the latest question. Else the LLM mixes it up with the examples, or denies that there is one.
        heard = [(len(dialogue) - 1, heard[0][1])]
    audio = {index: own.audio for index, own in heard[-1:] if writer.hears}
    messages = [Message(said.role, said.text, audio.get(index)) for index, said in enumerate(dialogue)]
    examples = _examples(writer, heard[-1][1], limit) if heard else []
    room = (limit - writer.size([*examples, *messages]) - FRAME_TOKENS) // len(heard) if heard else 0
    for index, own in reversed(heard):
        frame = about_sound if own.sound else about if own.taught else about_speech
        content = own.sound or _words(writer, own.segments, dialogue[-1].text, room)
        messages[index] = replace(messages[index], text=frame(content, messages[index].text))
    first = next((index for index, said in enumerate(dialogue) if said.role != "system"), 0)
    return [*messages[:first], *examples, *messages[first:]]


def _examples(writer: Writer, heard: Heard, limit: int) -> list[Message]:
    examples = ON_SOUNDS if heard.sound else ON_SPEECH
    return [] if heard.taught or sum(writer.count(own.text) for own in examples) > EXAMPLES_SHARE * limit else examples


def _words(writer: Writer, segments: Sequence[Segment], question: str, room: int) -> str:
    """If they do not fit and the question points to none of them, the LLM reads all in parts, and takes notes."""
    excerpts = Excerpts(segments, writer.count)
    if excerpts.size <= room or room < 2 * NOTE_TOKENS or any(excerpts.relevance(question)):
        return excerpts.about(question, room)
    parts = list(excerpts.parts(room))
    notes = [writer.write([Message("user", about(part.text, NOTE))], Settings(NOTE_TOKENS)) for part in parts]
    noted = [replace(part, text=text_of(own)) for part, own in zip(parts, notes, strict=True)]
    return Excerpts(noted, writer.count).about(question, room)


def text_of(pieces: Iterator[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _citing(pieces: Iterator[Piece], excerpts: Excerpts) -> Iterator[Piece]:
    answer = ""
    for piece in pieces:
        answer += piece.text
        times = (
            [f"{int(start // 60)}:{int(start % 60):02}" for start in excerpts.support(answer)] if piece.ending else []
        )
        yield replace(piece, text=f"{piece.text}\n\n[{', '.join(times)}]") if times else piece


class Conversation:
    """Questions one after another, each of which may follow up on the answers so far."""

    def __init__(self, writer: Writer, heard: Sequence[Heard]) -> None:
        self._writer, self._heard = writer, heard
        self._dialogue: list[Said] = []

    def ask(self, question: str, max_tokens: int = Settings.max_tokens) -> str:
        return "".join(self.ask_stream(question, max_tokens))

    def ask_stream(self, question: str, max_tokens: int = Settings.max_tokens) -> Iterator[str]:
        """An answer that is not read to its end is forgotten, with its question."""
        check_question(question)
        asked = Said("user", question, () if self._dialogue else self._heard)
        return self._remembering(asked, reply(self._writer, [*self._dialogue, asked], Settings(max_tokens)))

    def _remembering(self, asked: Said, pieces: Iterator[Piece]) -> Iterator[str]:
        answer = ""
        for piece in pieces:
            answer += piece.text
            yield from filter(None, [piece.text])
        self._dialogue += [asked, Said("assistant", answer)]
