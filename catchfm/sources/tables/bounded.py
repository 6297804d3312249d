"""A text file's bytes, held to the limits on the length of a line and on how far an archive may unpack."""

from collections.abc import Callable
from typing import IO

from catchfm.base.limits import LINE_BYTES, UNPACKED_PER_PACKED_BYTE, require_within

_FREE_BYTES = 1 << 23  # a small file, or the start of a large one, may be packed any amount


class BoundedStream:
    """`packed_bytes` tells how much of the file on disk has been read so far."""

    def __init__(self, stream: IO[bytes], packed_bytes: Callable[[], int], name: str) -> None:
        self._stream = stream
        self._packed_bytes = packed_bytes
        self._name = name
        self._unpacked = 0
        self._open_line = 0  # the bytes since the last line end

    def read(self, size: int) -> bytes:
        text = self._stream.read(size)
        self._unpacked += len(text)
        require_plausible_packing(self._unpacked, self._packed_bytes(), self._name)
        start = 0
        while start < len(text):
            # The open line must end in this window, and the window's last line end opens the next.
            end = min(start + LINE_BYTES + 1 - self._open_line, len(text))
            last = text.rfind(b"\n", start, end)
            last = max(last, text.rfind(b"\r", max(start, last), end))
            self._open_line = end - last - 1 if last >= 0 else self._open_line + end - start
            advice = "look for a very long cell, or for records with no line ends"
            require_within(self._open_line, LINE_BYTES, "bytes", f"{self._name} has a line of", advice)
            start = end
        return text

    def read_all(self) -> bytes:
        return b"".join(iter(lambda: self.read(LINE_BYTES), b""))


def require_plausible_packing(unpacked: int, packed: int, name: str) -> None:
    ratio = (unpacked - _FREE_BYTES) // max(packed, 1)
    advice = "check what it holds, and unpack it yourself if that is right"
    require_within(ratio, UNPACKED_PER_PACKED_BYTE, "times its size", f"{name} unpacks to", advice)
