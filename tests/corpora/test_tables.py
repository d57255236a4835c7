import pytest

from steermoe import SteerMoEError

CLEAN = 'id,audio,text,start,end\n007,é/ü.wav,"Ça va, toi",0.5,1.5\n'
ROW = {"utt_id": "007", "audio": "../in/é/ü.wav", "text": "Ça va, toi", "start": 0.5, "duration": 1}


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        f"My clips\n\n{CLEAN},,,,\n",
        "sep=;\nID;File Name;Transcript;Start;End;Mood\n007;é\\ü.wav;Ça va, toi;0,5;1,5;good\n",
        "utt_id\tpath\tsentence\toffset\tduration\n007\te\u0301/ü.wav\tÇa va, toi\t0.5\t1\n",
        '"id", "audio", "text", "start", "end"\n"007", "é/ü.wav", "Ça va,\ntoi", "0.5", "1.5"',
    ],
)
def test_a_table_as_people_save_it(corpus, convert, table):
    corpus({"t.csv": table, "é/ü.wav": 2})
    rows, result = convert("csv", "t.csv")
    assert (rows, result.dropped) == ([ROW], ())


def test_another_encoding_is_named_by_the_user(corpus, convert):
    corpus({"t.csv": CLEAN.encode("cp1252"), "é/ü.wav": 2})
    with pytest.raises(SteerMoEError, match=r"t.csv, line 2: .*--encoding"):
        convert("csv", "t.csv")
    assert convert("csv", "t.csv", encoding="cp1252")[0] == [ROW]


@pytest.mark.parametrize("second", ['two"', '"two" he said'])
def test_an_open_quote_between_tabs_swallows_no_row(corpus, convert, second):
    corpus({"t.tsv": f'audio\ttext\na.wav\t"one\na.wav\t{second}\n', "a.wav": 1})
    assert [row["text"] for row in convert("csv", "t.tsv")[0]] == ['"one', second]


def test_an_unquoted_comma_does_not_shorten_a_transcript(corpus, convert):
    corpus({"t.csv": "audio,text\na.wav,Yes\na.wav,No, thanks\n", "a.wav": 1})
    rows, result = convert("csv", "t.csv")
    assert len(rows) == 1
    assert "line 3: has more cells" in result.dropped[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs a row of column names"),
        ("audio,text\n", "has no usable rows"),
        ("audio,text\ngone.wav,x\n", "of 1 dropped, the first is .*line 2: .*gone.wav: No such file"),
        ('audio,text\na.wav,"open\nb.wav,x\n', "line 2: a stray quote"),
        ("audio,start,end\na.wav,,2\n", "line 2: has an end but no start"),
        ("audio,text,Text\n", "more than one column called text"),
    ],
)
def test_errors_name_the_cause(corpus, convert, table, message):
    corpus({"t.csv": table})
    with pytest.raises(SteerMoEError, match=message):
        convert("csv", "t.csv")
