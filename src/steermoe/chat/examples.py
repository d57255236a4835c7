"""How a recording is put to the LLM, and the worked examples that go before it. These are model-written.

Told in words to decline what a recording does not say, a small LLM declines everything. From examples it learns when.
"""

from collections.abc import Callable, Sequence

from steermoe.models.llm.prompts import Message
from steermoe.models.sound_id import UNKNOWN

CANNOT_TELL = "I cannot tell from the recording."
UNFAMILIAR = "a sound that I do not know"


def about_speech(words: str, question: str) -> str:
    return f'In this recording, someone says: "{words}"\n{question}'


def about_sound(name: str, question: str) -> str:
    return f'You hear "{name}". {question}'


def _exchanges(frame: Callable[[str, str], str], examples: Sequence[tuple[str, str, str]]) -> list[Message]:
    pairs = ((frame(heard, question), answer) for heard, question, answer in examples)
    return [Message(role, text) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)]


ON_SPEECH = _exchanges(
    about_speech,
    [
        ("Nine two five.", "What do you hear?", "Someone says the numbers nine, two, five."),
        ("My sister bought a red bicycle.", "How much did it cost?", CANNOT_TELL),
        ("We painted the fence and the shed on Sunday.", "Did they paint the shed?", "Yes, they painted it on Sunday."),
        ("Thank you very much.", "Put this into Spanish.", "Muchas gracias."),
        ("Please close the window.", "Is the speaker young or old?", CANNOT_TELL),
        ("The Leeds train leaves at ten.", "What is this about?", "It is about the Leeds train, which leaves at ten."),
        ("We are out of milk.", "What is in this recording?", "Someone says that they are out of milk."),
        ("I never went back to Dover, said Tom.", "Where did he not go?", "He did not go back to Dover."),
    ],
)
ON_SOUNDS = _exchanges(
    about_sound,
    [
        ("cow moo", "What is making this sound?", "cow moo"),
        ("cow moo", "Is that a cow?", "yes"),
        ("cow moo", "Is it a cat?", "no"),
        ("wind", "Can you hear wind?", "yes"),
        ("airplane", "What is making this sound?", "airplane"),
        ("person cough", "Could this be a cough?", "yes"),
        ("person cough", "What do you hear?", "person cough"),
        ("door knock", "How many knocks are there?", CANNOT_TELL),
        ("door knock", "Did I get a door on the tape?", "yes"),
        (UNKNOWN, "What is it?", UNFAMILIAR),
        ("phone ring", "Any idea what it could be?", "phone ring"),
        ("phone ring", "Was a phone recorded?", "yes"),
        ("bell toll", "Where does this noise come from?", "bell toll"),
        ("river water", "Can you hear a train?", "no"),
        ("silence", "What is in this clip?", "silence"),
        (UNKNOWN, "What is making this sound?", UNFAMILIAR),
        ("thunder", "Do you notice thunder?", "yes"),
        ("bird chirp", "What is making this sound?", "bird chirp"),
        ("engine hum", "Has the recording got an engine in it?", "yes"),
        ("snow crunch", "Any snow in here?", "yes"),
        ("frog croak", "Has the recording got a car in it?", "no"),
        ("hand clap", "Were hands part of it?", "yes"),
    ],
)
