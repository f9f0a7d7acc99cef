"""Reads the calls of Segment's HTTP tracking API, and adds to them what Segment's servers add.

Values are never written out again, so every number keeps its digits. The text is handled as
Latin-1, which keeps its bytes; the contract checks later that they are UTF-8.
"""

import json
import re
from datetime import UTC, datetime
from typing import Any

from tallystream.errors import UsageError
from tallystream.sources.http.bodies import json_text
from tallystream.sources.http.posts import Key, Post, TooLarge, check_count, key_hash, request_key

CALLS = ("batch", "track", "identify", "page", "screen", "group", "alias")
MAX_SHARED_BYTES = 2**25
"""Of a batch's `context`, `integrations` and `sentAt`, times its events."""

_WRITE_KEY, _MERGED = "writeKey", ("context", "integrations")
_BYTES = "latin-1"
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_MARK = re.compile(r"[ \t\r\n]*([,:\]}]?)[ \t\r\n]*")

Members = dict[str, tuple[str, str]]
"""By an object's key, the text of that key and of its value."""


def read_calls(call: str, body: bytes, idempotency_key: bytes | None) -> tuple[Post, str | None]:
    """A request's calls, and any write key in its body, which the calls no longer hold."""
    read = _Body(call, body)
    return read.post(idempotency_key), read.write_key


class _Body:
    def __init__(self, call: str, body: bytes) -> None:
        text = json_text(body).decode(_BYTES)
        self._type = None if call == "batch" else call
        self._events: list[tuple[str, Any]] = []
        try:
            self._outer, end = _members(text, None if self._type else self._events)
            if end < len(text):
                raise json.JSONDecodeError("Extra data", text, end)
            if self._type:
                self._events.append((text, _scan(text)[0]))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"The body is not a JSON object: see byte {error.pos + 1:,}. Nothing was stored."
            ) from None
        except RecursionError:
            raise UsageError("The body is nested too deeply. Nothing was stored.") from None
        if not self._type and not self._outer.get("batch", ("", ""))[1].startswith("["):
            raise UsageError('The body has no list of calls. Send {"batch": [...]}.')
        shared = () if self._type else (*_MERGED, "sentAt")
        self._shared = {key: self._outer[key][1] for key in shared if key in self._outer}
        if sum(map(len, self._shared.values())) * len(self._events) > MAX_SHARED_BYTES:
            raise TooLarge(
                f"The batch's `context` is copied into each call, which makes over "
                f"{MAX_SHARED_BYTES // 2**20} MiB. Send fewer calls in a request."
            )

    @property
    def write_key(self) -> str | None:
        given = _scan(self._outer[_WRITE_KEY][1])[0] if _WRITE_KEY in self._outer else None
        return given if isinstance(given, str) else None

    def post(self, idempotency_key: bytes | None) -> Post:
        """A call with no `messageId` is known by its place and any key of the request."""
        keys = []
        for index, (text, event) in enumerate(self._events):
            name = event.get("messageId") if isinstance(event, dict) else None
            if name and isinstance(name, str):
                keys.append(Key(key_hash(b"message", _canonical(name, text)), index))
            elif idempotency_key:
                own = request_key(b"%d %s" % (index, idempotency_key), [text.encode(_BYTES)])
                keys.append(own._replace(first=index))
        at = datetime.now(UTC)
        received = _timestamp(at)
        events = [self._completed(text, event, received) for text, event in self._events]
        # The parsed calls take many times the memory of their text.
        texts, self._events = [text for text, _ in self._events], []

        def event_as_of(index: int, first: datetime) -> bytes:
            return self._completed(texts[index], _scan(texts[index])[0], _timestamp(first))

        return Post(events, keys=keys, at=at, event_as_of=event_as_of)

    def _completed(self, text: str, event: Any, received: str) -> bytes:
        if not isinstance(event, dict):
            return text.encode(_BYTES)
        added = {"receivedAt": received}
        if (time := event.get("timestamp")) is None:
            added["timestamp"] = received
        if "originalTimestamp" not in event:
            is_plain = isinstance(time, str) and time.isascii()
            added["originalTimestamp"] = json.dumps(time) if is_plain else received
        if self._type and event.get("type") is None:
            added["type"] = f'"{self._type}"'
        if "sentAt" not in event:
            added["sentAt"] = self._shared.get("sentAt", received)
        for key in _MERGED:
            if key in self._shared:
                own = _members(text)[0][key][1] if key in event else "null"
                added[key] = _merged(self._shared[key], own)
        if _WRITE_KEY in event or not event.keys().isdisjoint(added):
            dropped = {_WRITE_KEY, *added}
            text = _object({k: v for k, v in _members(text)[0].items() if k not in dropped})
            event = event.keys() - dropped
        listed = ",".join([f'"{key}":{value}' for key, value in added.items()])
        return f"{text[:-1]}{',' * bool(event)}{listed}}}".encode(_BYTES)


def _canonical(name: str, text: str) -> bytes:
    """A `messageId` is the same whether or not its letters are escaped."""
    if not name.isascii():
        quoted = _members(text)[0]["messageId"][1].encode(_BYTES)
        name = _scan(quoted.decode(errors="surrogateescape"))[0]
    return name.encode(errors="surrogatepass")


def _timestamp(at: datetime) -> str:
    return f'"{at.isoformat(timespec="milliseconds").removesuffix("+00:00")}Z"'


def _merged(shared: str, own: str) -> str:
    """The batch's members, under those of the call."""
    if own == "null":
        return shared
    if not (shared.startswith("{") and own.startswith("{")):
        return own
    return _object(_members(shared)[0] | _members(own)[0])


def _object(members: Members) -> str:
    return f"{{{','.join(f'{key}:{value}' for key, value in members.values())}}}"


def _members(text: str, calls: list[tuple[str, Any]] | None = None) -> tuple[Members, int]:
    """An object's members, and where it ends. `calls` gets the items of its `batch`."""
    if not text.startswith("{"):
        raise json.JSONDecodeError("Expecting an object", text, 0)
    members: Members = {}
    mark, at = _first(text, 0, "}")
    while mark != "}":
        key, end = _scan(text, at)
        if text[at] != '"':
            raise json.JSONDecodeError("Expecting a key", text, at)
        _, start = _mark(text, end, ":")
        quoted = text[at:end]
        if calls is not None and key == "batch" and text.startswith("[", start):
            end = _read_calls(text, start, calls)
        else:
            _, end = _scan(text, start)
        members.setdefault(key, (quoted, text[start:end]))
        mark, at = _mark(text, end, ",}")
    return members, at


def _read_calls(text: str, start: int, calls: list[tuple[str, Any]]) -> int:
    mark, at = _first(text, start, "]")
    while mark != "]":
        call, end = _scan(text, at)
        calls.append((text[at:end], call))
        check_count(len(calls))
        mark, at = _mark(text, end, ",]")
    return at


def _first(text: str, opening: int, closing: str) -> tuple[str, int]:
    """After an opening bracket: the closing one if it follows at once, and where to go on."""
    found = _MARK.match(text, opening + 1)
    assert found
    return _mark(text, opening + 1, closing) if found[1] else ("", found.end())


def _mark(text: str, at: int, expected: str) -> tuple[str, int]:
    found = _MARK.match(text, at)
    if not (found and found[1] and found[1] in expected):
        raise json.JSONDecodeError(f"Expecting {expected}", text, at)
    return found[1], found.end()
