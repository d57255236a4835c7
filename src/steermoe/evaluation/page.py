"""A report as one HTML page: the scores, then each row's aligned errors, worst first."""

from collections.abc import Mapping, Sequence
from html import escape
from os.path import relpath
from urllib.request import pathname2url

from rapidfuzz.distance import Levenshtein

from steermoe.evaluation.context import Effect
from steermoe.evaluation.scoring import Rate, Rates, Score, count_errors
from steermoe.manifest import Labels, Row, StrPath
from steermoe.text.languages import UNSPACED
from steermoe.text.normalize import tokens

MOST_ROWS = 1000

STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse }
td, th { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #8884; overflow-wrap: normal }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
article { border-top: 1px solid #8884; padding: .5rem 0 }
article p { margin: .1rem 0 }
small, summary { opacity: .7; font-size: .85rem }
audio { display: block; height: 2rem; max-width: 100% }
del { background: #e5484d40 }
ins { background: #3e8bff40 }
"""


def aligned(reference: str, hypothesis: str, language: str | None) -> str:
    """The normalised words, with the reference's that were missed struck out and the wrong ones underlined."""
    expected, found = tokens(reference, language), tokens(hypothesis, language)
    space, parts = "" if language in UNSPACED else " ", []
    for edit in Levenshtein.opcodes(expected, found):
        ours = escape(space.join(expected[edit.src_start : edit.src_end]))
        theirs = escape(space.join(found[edit.dest_start : edit.dest_end]))
        if edit.tag == "equal":
            parts.append(ours)
        else:
            parts += [f"<{tag}>{text}</{tag}>" for tag, text in (("del", ours), ("ins", theirs)) if text]
    return space.join(parts)


def _percent(rate: Rate) -> str:
    return f"{rate.error_rate:.2%} <small>{rate.interval[0]:.2%} to {rate.interval[1]:.2%}</small>"


def _rate_row(name: str, rate: Rates) -> str:
    cells = [escape(name), rate.measure, _percent(rate), rate.errors, rate.tokens, rate.rows, _percent(rate.cer)]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _player(row: Row, folder: StrPath) -> str:
    """The audio stays where it is, so the page plays it as long as neither moves without the other."""
    address = pathname2url(relpath(row.audio, folder)).replace(":", "%3A")
    span = row.span
    times = f"#t={span.start:.3f}" + (f",{span.start + span.duration:.3f}" if span.duration else "")
    return f'<audio controls preload="none" src="{escape(address + times)}"></audio>'


def _article(folder: StrPath, row: Row, text: str, errors: int, total: int) -> str:
    return f"""<article><small>{escape(row.id)}: {errors} of {total} wrong</small>{_player(row, folder)}
<p dir="auto">{aligned(row.text or "", text, row.language)}</p>
<details><summary>as written</summary>
<p dir="auto"><small>reference</small> {escape(row.text or "")}</p>
<p dir="auto"><small>hypothesis</small> {escape(text)}</p></details></article>"""


def _changes(effect: Effect, references: Sequence[Labels]) -> str:
    rows, articles = {row.id: row for row in references}, []
    for change in sorted(effect.changes, key=lambda change: -change.errors)[:MOST_ROWS]:
        row, doubt = rows[change.utt_id], "; not in the stock model's beam" * (change.supported is False)
        articles.append(f"""<article><small>{escape(row.id)}: {change.errors:+} errors{doubt}</small>
<p dir="auto">{aligned(change.alone, change.text, row.language)}</p>
<p dir="auto"><small>reference {escape(row.text or "")}</small></p></article>""")
    return f"""<h2>What context changed</h2>
<p>{escape(effect.summary()).replace(chr(10), "<br>")}</p>
<details><summary>each row, worst first: <del>alone</del>, <ins>with context</ins></summary>
{"".join(articles)}</details>"""


def report_page(
    title: str,
    folder: StrPath,
    references: Sequence[Row],
    texts: Mapping[str, str],
    score: Score,
    parts: Mapping[str, Score],
    effect: Effect | None = None,
) -> str:
    counted = [(row, texts[row.id], *count_errors(row.text or "", texts[row.id], row.language)) for row in references]
    wrong = sorted((entry for entry in counted if entry[2]), key=lambda entry: (-entry[2], entry[3]))
    languages = {
        code + " (above twice the mean)" * (code in score.flagged): rate for code, rate in score.languages.items()
    }
    rates = {"all": score, **(languages if len(languages) > 1 else {}), **parts}
    shown = f" The worst {MOST_ROWS} are shown." if len(wrong) > MOST_ROWS else ""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{STYLE}</style>
<h1>{escape(title)}</h1>
<table><tr><th></th><th></th><th>error rate</th><th>errors</th><th>tokens</th><th>rows</th><th>CER</th></tr>
{"".join(_rate_row(name, rate) for name, rate in rates.items())}</table>
<p><small>With 95% intervals. Normaliser: {score.normalizer}.
Tokens are words (WER), characters in scripts such as Chinese (CER), or both (MER).</small></p>
{_changes(effect, references) if effect else ""}
<h2>Errors, worst first</h2>
<p>{len(wrong)} of {len(counted)} rows have errors.{shown}
<del>Said but missed</del>, <ins>written but not said</ins>.</p>
{"".join(_article(folder, *entry) for entry in wrong[:MOST_ROWS])}
</html>
"""
