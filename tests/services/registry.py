"""A schema registry for tests, with the part of Confluent's REST API that serializers use.

It checks neither compatibility nor that a schema is valid.
"""

import base64
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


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
        self._schemas = []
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
        with self._lock:
            for reference in references:
                try:
                    self._version(reference["subject"], reference["version"])
                except RegistryError:
                    raise RegistryError(42201, f"Invalid schema: no {reference}") from None
            if entry not in self._schemas:
                self._schemas.append(entry)
            schema_id = self._schemas.index(entry) + 1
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

    def answer(self, method, path, authorization, body):
        with self._lock:
            self.requests[f"{method} {path}"] += 1
            if self.unavailable:
                raise RegistryError(503, "Service Unavailable")
            if self.auth and authorization != _basic(self.auth):
                raise RegistryError(401, "Unauthorized")
            return self._route(method, [unquote(part) for part in path.split("/") if part], body)

    def _route(self, method, parts, body):
        match method, *parts:
            case "GET", "schemas", "ids", number:
                if not number.isdecimal() or not 1 <= int(number) <= len(self._schemas):
                    raise RegistryError(40403, f"Schema {number} not found")
                return self._schemas[int(number) - 1]
            case "GET", "subjects":
                return list(self._subjects)
            case "GET", "subjects", subject, "versions":
                return list(range(1, len(self._ids(subject)) + 1))
            case "GET", "subjects", subject, "versions", version:
                return self._version(subject, version)
            case "POST", "subjects", subject, "versions":
                return {"id": self.register(subject, *_posted(body))}
            case "POST", "subjects", subject:
                for version, schema_id in enumerate(self._ids(subject), 1):
                    if self._schemas[schema_id - 1] == _entry(*_posted(body)):
                        return self._version(subject, version)
                raise RegistryError(40403, "Schema not found")
        raise RegistryError(404, "HTTP 404 Not Found")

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
        return place | self._schemas[schema_id - 1]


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
    return entry


class _Handler(BaseHTTPRequestHandler):
    # HTTP/1.0 keeps no connection alive, so a stopped registry is out of every client's reach.
    protocol_version = "HTTP/1.0"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = (self.command, urlsplit(self.path).path, self.headers["Authorization"], body)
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
