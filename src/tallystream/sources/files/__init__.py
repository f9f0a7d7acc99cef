"""Files as a source: opening them, and recognising lines that were loaded before."""

from tallystream.sources.base import Source


class FileSource(Source):
    kind = "file"
    keeps_messages = False  # A file may have moved or changed since it was loaded.
