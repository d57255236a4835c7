"""How a recording is put to the LLM, and the worked examples that go before it. These are model-written.

Told in words to decline what a recording does not say, a small LLM declines everything. From examples it learns when.
"""

from collections.abc import Callable, Sequence

from steermoe.models.llm.prompts import Message
from steermoe.models.sound_id import UNKNOWN

CANNOT_TELL = "I cannot tell from the recording."


def about_speech(words: str, question: str) -> str:
    return f'In this recording, someone says: "{words}"\n{question}'


def about_sound(name: str, question: str) -> str:
    return f'The sound in this recording is "{name}".\n{question}'


def _exchanges(frame: Callable[[str, str], str], examples: Sequence[tuple[str, str, str]]) -> list[Message]:
    pairs = ((frame(heard, question), answer) for heard, question, answer in examples)
    return [Message(role, text) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)]


ON_SPEECH = _exchanges(
    about_speech,
    [
        ("Nine two five.", "What do you hear?", "Someone says the numbers nine, two, five."),
        ("My sister bought a red bicycle.", "How much did it cost?", CANNOT_TELL),
        ("We painted the fence and the shed on Sunday.", "Did they paint the shed?", "Yes, they painted it on Sunday."),
        ("Please close the window.", "Is the speaker young or old?", CANNOT_TELL),
        ("The Leeds train leaves at ten.", "What is this about?", "It is about the Leeds train, which leaves at ten."),
        ("I never went back to Dover, said Tom.", "Where did he not go?", "He did not go back to Dover."),
    ],
)
ON_SOUNDS = _exchanges(
    about_sound,
    [
        ("cow moo", "What is making this sound?", "cow moo"),
        ("cow moo", "Is it a cat?", "No."),
        ("river water", "Might it be a river?", "Yes."),
        ("door knock", "How many knocks are there?", CANNOT_TELL),
        ("church bell", "Any idea what it could be?", "church bell"),
        ("wind howling", "Was wind recorded?", "Yes."),
        (UNKNOWN, "What is it?", "A sound that I do not know."),
        ("frog croak", "Where does this noise come from?", "frog croak"),
    ],
)
