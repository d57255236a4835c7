"""Audio that is still being made: bare samples from a socket or a microphone, or any format from a pipe."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, cast

import av
import numpy as np

from steermoe.audio.reading import BLOCK, SAMPLE_RATE, Waveform, mix_down
from steermoe.errors import SteerMoEError, first_line

SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_mulaw": 1, "pcm_alaw": 1}
READ_BYTES = 4096
MOST_WAITING = 4096  # pieces that are read ahead of recognition


class Resampler:
    """To one channel at 16 kHz."""

    def __init__(self) -> None:
        self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)

    def __call__(self, frames: Iterable[av.AudioFrame | None]) -> Waveform:
        done = [piece for frame in frames for piece in self._resampler.resample(frame)]
        mixed = [mix_down(np.asarray(piece.to_ndarray(), np.float32).reshape(piece.samples, -1).T) for piece in done]
        return np.nan_to_num(np.concatenate([np.zeros(0, np.float32), *mixed]))


class RawDecoder:
    """One channel in a codec of `SAMPLE_BYTES`, in pieces that may end within a sample."""

    def __init__(self, codec: str, rate: int) -> None:
        self._codec = cast(av.AudioCodecContext, av.CodecContext.create(codec, "r"))
        self._codec.sample_rate, self._codec.layout = rate, "mono"
        self._size, self._rest, self._resample = SAMPLE_BYTES[codec], b"", Resampler()

    def __call__(self, content: bytes) -> Waveform:
        content = self._rest + content
        whole = len(content) - len(content) % self._size
        self._rest = content[whole:]
        return self._resample(self._codec.decode(av.Packet(content[:whole])) if whole else [])


class _Pipe:
    """Gives FFmpeg whatever has come, where a file would wait for as much as was asked for."""

    def __init__(self, file: Any) -> None:
        self.read = file.read1


def read_pipe(file: BinaryIO, rate: int | None) -> Iterator[Waveform]:
    """With a `rate`, it holds bare 16-bit samples."""
    pipe: Any = _Pipe(file)
    if rate:
        yield from map(RawDecoder("pcm_s16le", rate), iter(lambda: pipe.read(READ_BYTES), b""))
        return
    options = {"protocol_whitelist": "none", "probesize": str(READ_BYTES), "max_probe_packets": "1"}
    try:
        with av.open(pipe, "r", options=options, buffer_size=READ_BYTES) as media:
            if not media.streams.audio:
                raise SteerMoEError("the input has no sound")
            resample = Resampler()
            yield from (resample([frame]) for frame in media.decode(audio=0))
            yield resample([None])
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise SteerMoEError(f"the input is not audio, or is damaged ({cause}); bare samples need --rate") from error


def read_microphone(device: str | None) -> Iterator[Waveform]:
    """`device` is a number or a part of a name; by default the system's own."""
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        raise SteerMoEError(
            f'listening needs `pip install "steermoe[microphone]"` and PortAudio ({first_line(error)})'
        ) from error
    chosen = int(device) if device and device.isdigit() else device
    try:
        with sounddevice.RawInputStream(device=chosen, channels=1, dtype="int16") as stream:
            decode = RawDecoder("pcm_s16le", round(stream.samplerate))
            while True:
                yield decode(bytes(stream.read(round(stream.samplerate / 20))[0]))
    except (sounddevice.PortAudioError, ValueError) as error:
        raise SteerMoEError(f"the microphone cannot be used: {first_line(error)}") from error


class ReadAhead:
    """Reads a source in a thread, from now on. Each item is all that has come since the last, up to a block."""

    def __init__(self, source: Iterable[Waveform]) -> None:
        self._waiting: queue.Queue[Waveform] = queue.Queue(MOST_WAITING)
        self._error: Exception | None = None
        self._stopped = False
        threading.Thread(target=self._read, args=(source,), daemon=True).start()

    def stop(self) -> None:
        """End after what has come so far. A signal handler may call this."""
        self._stopped = True

    def _read(self, source: Iterable[Waveform]) -> None:
        try:
            for piece in source:
                if self._stopped:
                    break
                self._waiting.put(piece)
        except Exception as error:
            self._error = error
        self._stopped = True

    def __iter__(self) -> Iterator[Waveform]:
        pieces, size = [], 0
        while not (self._stopped and self._waiting.empty()):
            try:
                piece = self._waiting.get(timeout=0.1)
            except queue.Empty:
                continue
            pieces.append(piece)
            if (size := size + len(piece)) >= BLOCK or self._waiting.empty():
                yield np.concatenate(pieces)
                pieces, size = [], 0
        if self._error:
            raise self._error
