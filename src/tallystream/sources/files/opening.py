"""Opens a file or a pipe so that it can be read more than once, with the same bytes each time."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

from tallystream.errors import Error, UsageError
from tallystream.formats.chunks import CHUNK_BYTES

STANDARD_INPUT = "-"
MAX_PRIVATE_PIPE = 256 * 2**20


def display_name(path: str) -> str:
    if path == STANDARD_INPUT:
        return "standard input"
    return os.fsencode(path).decode(errors="backslashreplace")


def check_readable(path: str) -> None:
    name = display_name(path)
    if path == STANDARD_INPUT:
        return
    try:
        is_folder = stat.S_ISDIR(os.stat(path).st_mode)  # noqa: PTH116
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}. Check the path.") from None
    if is_folder:
        raise UsageError(f"{name} is a folder. Name its files, as in {name.rstrip('/')}/*.")


@contextmanager
def opened(path: str, *, private: bool = False) -> Iterator[BinaryIO]:
    """A pipe is copied first: to a temporary file or, if it holds private fields, to memory."""
    with ExitStack() as held:
        try:
            file: IO[bytes] = sys.stdin.buffer
            if path != STANDARD_INPUT:
                file = held.enter_context(open(path, "rb"))  # noqa: PTH123
            if not file.seekable() or file.tell():
                copy = held.enter_context(SpooledTemporaryFile(0 if private else CHUNK_BYTES))
                while data := file.read(CHUNK_BYTES):
                    copy.write(data)
                    if private and copy.tell() > MAX_PRIVATE_PIPE:
                        raise Error(
                            f"{display_name(path)} holds over {MAX_PRIVATE_PIPE // 2**20} MiB, and "
                            "private fields cannot go to a temporary file. Load it from a file."
                        )
                file = copy
        except OSError as error:
            raise Error(f"{display_name(path)}: cannot be read: {error.strerror}.") from None
        yield io.BufferedReader(_FixedLength(file), 2**16)


class _FixedLength(io.RawIOBase):
    """Ends where the file ended when it was opened, although its writer may go on."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return self._file.seek(self._size + offset)
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(max(0, min(len(buffer), self._size - self._file.tell())))
        buffer[: len(data)] = data
        return len(data)
