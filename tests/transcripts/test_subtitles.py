import io
import itertools
import re

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steermoe import Segment, Transcript, Word
from steermoe.text.normalize import written_words
from steermoe.transcripts.formats import FORMATS
from steermoe.transcripts.subtitles import JOINER, LINE, LONGEST, cues


def segment(text, start=0.0, pace=0.3, speaker=None):
    ends = [0, *(word.end() for word in written_words(text))]
    words = [
        Word(start + pace * i, start + pace * (i + 1), text[a:b]) for i, (a, b) in enumerate(itertools.pairwise(ends))
    ]
    return Segment(start, words[-1].end, text, "en", speaker=speaker, words=tuple(words))


def read_back(transcript, format):
    """Each cue's start, and its text in the ASS markup that FFmpeg turns it into."""
    with av.open(io.BytesIO(FORMATS[format](transcript).encode()), "r") as file:
        packets = [packet for packet in file.demux() if packet.size]
        return [(float(p.pts * p.time_base), p.decode()[0].ass.decode().split(",", 8)[-1]) for p in packets]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    "text", ["<b>Hi</b> <font color=red>", "00:00:01,000 --> 00:00:02,000", "A &amp; B", "a\n\n2 b", "{y:i}你好"]
)
def test_ffmpeg_reads_them_back_and_markup_stays_text(format, text):
    (_, first), last = read_back(Transcript("", (segment(text), segment("Next.", 3725.5))), format)
    assert re.sub(rf"{JOINER}|\\(?=[{{}}])", "", first).replace("{{}", "{") == " ".join(text.split())
    assert last == (3725.5, "Next.")


@given(
    st.lists(st.sampled_from(["a", "word,", "sentence.", "extraordinarily", "你好"]), min_size=1, max_size=90),
    st.floats(0.05, 2),
)
def test_cues_are_readable_and_lose_no_word(words, pace):
    found = cues(Transcript("", (segment(" ".join(words), pace=pace),)))
    assert "".join(line for cue in found for line in cue.lines).replace(" ", "") == "".join(words)
    assert all(
        len(cue.lines) <= 2 and max(map(len, cue.lines)) <= LINE and 0 < cue.end - cue.start <= LONGEST + 0.21
        for cue in found
    )
    assert all(cue.end <= later.start + 1e-9 for cue, later in itertools.pairwise(found))


def test_speakers_are_named_where_there_are_several():
    one = (segment("Hi.", speaker="A"), segment("Well?", 1, speaker="A"))
    both = Transcript("", (*one, segment("Yes.", 2, speaker="<B>")))
    assert FORMATS["txt"](Transcript("", one)) == "Hi. Well?\n"
    assert FORMATS["txt"](both) == "A: Hi. Well?\n<B>: Yes.\n"
    assert "<v &lt;B&gt;>Yes." in FORMATS["vtt"](both) and "A: Hi." in FORMATS["srt"](both)
