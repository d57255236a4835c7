"""Kaldi's data folders."""

import re
from collections.abc import Iterator

from steermoe.corpora.source import Found, Source, entry, locate, recipe_folders, split_fields
from steermoe.errors import SteerMoEError

_SOX_FORMAT = r"( -t wav(pcm)?| -[rb] \w+| -c 1| -e signed(-integer)?| -s)"
# Commands are never run. These only unpack one file, which can be read directly instead.
UNPACKERS = (
    r"(\S*/)?flac( -[cds]+| --(decode|stdout|silent))+ (?P<file>\S+) ?\|",
    r"(\S*/)?sph2pipe( -f (wav|rif)| -p| -c (?P<side>[12]))+ (?P<file>\S+) ?\|",
    rf"(\S*/)?sox{_SOX_FORMAT}* (?P<file>[^-\s]\S*){_SOX_FORMAT}+ - ?\|",
)


def kaldi(source: Source) -> Iterator[Found]:
    folder = source.folder()
    roots = recipe_folders(folder)
    recordings = _keyed(source, "wav.scp")
    labels = {
        field: _keyed(source, name)
        for field, name in {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}.items()
        if (folder / name).exists()
    }
    segmented = (folder / "segments").exists()
    utterances = _keyed(source, "segments") if segmented else recordings
    for utt_id, (origin, value) in utterances.items():
        fields: dict[str, object] = {field: table[utt_id][1] for field, table in labels.items() if utt_id in table}
        if segmented:
            recording, start, end, channel = split_fields(value, 4)
            if not end or recording not in recordings:
                problem = f"{recording} is not in wav.scp" if end else "is not `id recording start end`"
                yield SteerMoEError(f"{origin}: {problem}")
                continue
            to_the_end = re.fullmatch(r"-1(\.0*)?", end)
            fields |= {"session": recording, "start": start, "end": None if to_the_end else end, "channel": channel}
            value = recordings[recording][1]
        if value.endswith("|"):
            matches = (re.fullmatch(pattern, " ".join(value.split())) for pattern in UNPACKERS)
            if not (match := next(filter(None, matches), None)):
                yield SteerMoEError(f"{origin}: its audio comes from a command, which is never run; save it as a file")
                continue
            value = match["file"]
            if side := match.groupdict().get("side"):
                fields["channel"] = int(side) - 1
        yield entry(origin, locate(value.strip("\"'"), *roots), utt_id=utt_id, **fields)
    for utt_id, (origin, _) in labels.get("text", {}).items():
        if utt_id not in utterances:
            yield SteerMoEError(f"{origin}: {utt_id} is not in {'segments' if segmented else 'wav.scp'}")


def _keyed(source: Source, name: str) -> dict[str, tuple[str, str]]:
    """For the first word of each line, the line's origin and the rest of it."""
    table: dict[str, tuple[str, str]] = {}
    for origin, line in source.lines(source.path / name):
        key, value = split_fields(line, 2)
        if table.setdefault(key, (origin, value))[1] != value:
            raise SteerMoEError(f"{origin}: {key} is already given another value in {table[key][0]}")
    return table
