"""A schema registry for tests, with the part of Confluent's REST API that serializers use.

It checks neither compatibility nor that a schema is valid, and gives a schema back in the form in
which it came. A subject such as `:.eu:rides-value` is in a context, which has its own ids.
"""

import base64
import hashlib
import json
import re
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID


class RegistryError(Exception):
    """Has the API's error code, whose first three digits are the HTTP status."""

    def __init__(self, code, message):
        self.status = int(str(code)[:3])
        self.body = {"error_code": code, "message": message}


class Registry:
    """`auth` is "user:password" or None. `requests` counts by "METHOD /path".

    Set `unavailable` to answer 503, or call `stop` to refuse connections.
    """

    def __init__(self, auth=None):
        self.auth = auth
        self.unavailable = False
        self.requests = Counter()
        self._schemas = defaultdict(list)
        self._subjects = {}
        self._lock = threading.RLock()
        self._server = None
        self._port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    @property
    def settings(self):
        """The configuration for a SchemaRegistryClient."""
        return {"url": self.url} | ({"basic.auth.user.info": self.auth} if self.auth else {})

    def register(self, subject, schema, references=(), schema_type="AVRO"):
        """Add a schema, as text or as a dict, and return its id."""
        entry = _entry(schema, references, schema_type)
        context = _context(subject)
        with self._lock:
            for reference in references:
                try:
                    self._version(_qualified(reference["subject"], context), reference["version"])
                except RegistryError:
                    raise RegistryError(42201, f"Invalid schema: no {reference}") from None
            if entry not in self._schemas[context]:
                self._schemas[context].append(entry)
            schema_id = self._schemas[context].index(entry) + 1
            ids = self._subjects.setdefault(subject, [])
            if schema_id not in ids:
                ids.append(schema_id)
            return schema_id

    def start(self):
        if not self._server:
            self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
            self._server.registry = self
            self._port = self._server.server_port
            threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        """Refuse connections. The port and the schemas stay for the next start."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def answer(self, method, url, authorization, body):
        path, query = urlsplit(url)[2:4]
        with self._lock:
            self.requests[f"{method} {path}"] += 1
            if self.unavailable:
                raise RegistryError(503, "Service Unavailable")
            if self.auth and authorization != _basic(self.auth):
                raise RegistryError(401, "Unauthorized")
            parts = [unquote(part) for part in path.split("/") if part]
            [subject] = parse_qs(query).get("subject", [""])
            if parts[:1] == ["contexts"]:
                context, parts = f":{parts[1]}:", parts[2:]
                subject = _qualified(subject, context)
                if parts[:1] == ["subjects"] and parts[1:]:
                    parts[1] = _qualified(parts[1], context)
            return self._route(method, parts, subject, body)

    def _route(self, method, parts, subject, body):
        match method, *parts:
            case "GET", "schemas", "ids", number:
                return self._schemas[self._context_of(number, subject)][int(number) - 1]
            case "GET", "schemas", "ids", number, "subjects":
                context = self._context_of(number, subject)
                found = (name for name, ids in self._subjects.items() if int(number) in ids)
                return [name for name in found if _context(name) == context]
            case "GET", "schemas", "guids", guid:
                for entry in (entry for own in self._schemas.values() for entry in own):
                    if entry["guid"] == guid:
                        return entry
                raise RegistryError(40403, f"Schema {guid} not found")
            case "GET", "subjects":
                return list(self._subjects)
            case "GET", "subjects", subject, "versions":
                return list(range(1, len(self._ids(subject)) + 1))
            case "GET", "subjects", subject, "versions", version:
                return self._version(next(iter(self._anywhere(subject)), subject), version)
            case "POST", "subjects", subject, "versions":
                schema_id = self.register(subject, *_posted(body))
                return {"id": schema_id, "guid": _entry(*_posted(body))["guid"]}
            case "POST", "subjects", subject:
                for name in self._anywhere(subject) or [subject]:
                    for version, schema_id in enumerate(self._ids(name), 1):
                        if self._schemas[_context(name)][schema_id - 1] == _entry(*_posted(body)):
                            return self._version(name, version)
                raise RegistryError(40403, "Schema not found")
        raise RegistryError(404, "HTTP 404 Not Found")

    def _anywhere(self, subject):
        """A subject that names no context is looked for in the default one, then in the others."""
        names = (_qualified(subject, context) for context in sorted(self._schemas))
        return [name for name in names if name in self._subjects]

    def _context_of(self, number, subject):
        for name in self._anywhere(subject):
            if int(number) in self._subjects[name]:
                return _context(name)
        if not 1 <= int(number) <= len(self._schemas[_context(subject)]):
            raise RegistryError(40403, f"Schema {number} not found")
        return _context(subject)

    def _ids(self, subject):
        if subject not in self._subjects:
            raise RegistryError(40401, f"Subject '{subject}' not found.")
        return self._subjects[subject]

    def _version(self, subject, version):
        ids = self._ids(subject)
        version = str(len(ids) if str(version) in ("latest", "-1") else version)
        if not version.isdecimal() or not 1 <= int(version) <= len(ids):
            raise RegistryError(40402, f"Version {version} not found.")
        schema_id = ids[int(version) - 1]
        place = {"subject": subject, "version": int(version), "id": schema_id}
        return place | self._schemas[_context(subject)][schema_id - 1]


def _context(subject):
    return re.match(r"(:\.[^:]*:)?", subject)[0]


def _qualified(subject, context):
    return subject if _context(subject) else f"{context}{subject}"


def _basic(auth):
    return f"Basic {base64.b64encode(auth.encode()).decode()}"


def _posted(body):
    posted = json.loads(body)
    return posted["schema"], posted.get("references") or (), posted.get("schemaType") or "AVRO"


def _entry(schema, references, schema_type):
    """Shape a schema as the API returns it: with no key for Avro's type or for no references."""
    if schema_type == "AVRO" or not isinstance(schema, str):
        try:
            parsed = json.loads(schema) if isinstance(schema, str) else schema
        except ValueError as error:
            raise RegistryError(42201, f"Invalid schema: {error}") from None
        schema = json.dumps(parsed, separators=(",", ":"))
    entry = {"schema": schema}
    if references:
        entry["references"] = list(references)
    if schema_type != "AVRO":
        entry["schemaType"] = schema_type
    return entry | {"guid": str(UUID(bytes=hashlib.md5(json.dumps(entry).encode()).digest()))}


class _Handler(BaseHTTPRequestHandler):
    # HTTP/1.0 keeps no connection alive, so a stopped registry is out of every client's reach.
    protocol_version = "HTTP/1.0"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = (self.command, self.path, self.headers["Authorization"], body)
        try:
            status, answer = 200, self.server.registry.answer(*request)
        except RegistryError as error:
            status, answer = error.status, error.body
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
