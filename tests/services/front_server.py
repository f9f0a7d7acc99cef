"""The HTTP front's process: ClickHouse's HTTP protocol, and the faults that `Front` switches on."""

import base64
import email
import email.policy
import json
import random
import re
import socket
import ssl
import sys
import threading
import time
import uuid
import zlib
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa

from tests.services.front_engine import INSERT, Engine, Statement, split_data

# URL parameters that belong to the protocol. Any other is a setting.
PROTOCOL = {
    "buffer_size",
    "client_protocol_version",
    "database",
    "default_format",
    "password",
    "query",
    "query_id",
    "quota_key",
    "session_check",
    "session_id",
    "session_timeout",
    "user",
    "wait_end_of_query",
}
# As in ClickHouse's src/Server/HTTP/exceptionCodeToHTTPStatus.cpp. Any other code is a 500.
CODES_BY_STATUS = {
    400: (6, 15, 25, 26, 27, 36, 38, 41, 44, 53, 62, 72, 117, 167, 168, 321, 376, 427),
    401: (194,),
    403: (192, 193, 516),
    404: (46, 47, 50, 56, 60, 63, 73, 81, 115),
    408: (159,),
    501: (48,),
    503: (76, 209, 439),
}
STATUS_BY_CODE = {code: status for status, codes in CODES_BY_STATUS.items() for code in codes}
ENCODINGS = ("zstd", "lz4", "gzip", "deflate")
RANDOM_CODES = {"partial_insert": (241, 159), "lose_reply": (0,), "error": (252, 242)}


class Faults:
    def __init__(self):
        self.armed = []
        self.fired = Counter()
        self.chance, self.at_random = 0, []
        self._lock = threading.Lock()

    def take(self, sql, comment=None):
        """Return the first fault that applies to the statement, or an empty one."""
        with self._lock:
            for fault in self.armed:
                fits = fault["kind"] != "partial_insert" or INSERT.match(sql)
                if fits and matches(fault["match"], sql) and fault["times"] != 0:
                    if fault["times"]:
                        fault["times"] -= 1
                    self.fired[fault["kind"]] += 1
                    return fault
            if comment and INSERT.match(sql) and random.random() < self.chance:
                kind = random.choice(list(RANDOM_CODES))
                self.at_random.append((kind, re.search("[a-z]+", INSERT.match(sql)["table"])[0]))
                return {"kind": kind, "code": random.choice(RANDOM_CODES[kind])}
        return {"kind": None}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory, port, user, password, tls, grants, profile, version):
        self.engine = Engine(directory, self.reserve_port(), grants=grants, profile=profile)
        self.version = version
        self.credentials = user, password
        self.faults = Faults()
        self.statements = deque(maxlen=1000)
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(f"{directory}/certificate.pem", f"{directory}/key.pem")
            context.load_verify_locations(f"{directory}/certificate.pem")
            context.verify_mode = ssl.CERT_OPTIONAL
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def reserve_port(self):
        """The port that the clusters' servers are said to have: ours, and never listened on."""
        self._reserved = socket.socket()
        self._reserved.bind(("127.0.0.1", 0))
        return self._reserved.getsockname()[1]

    def handle_error(self, request, client_address):
        # Clients that are killed, time out or distrust the certificate are part of the tests.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.fields = dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.read_body()
        if url.path == "/control":
            self.control(body)
        elif url.path == "/ping" or not (self.fields or body):
            if self.server.faults.take("")["kind"] == "down":
                self.close_connection = True
            else:
                self.reply(200, b"Ok.\n")
        else:
            try:
                self.authenticate()
                self.answer(self.parse_statement(body))
            except (RuntimeError, ValueError) as error:
                found = re.search(r"Code: (\d+)\..*", str(error), re.DOTALL)
                code, text = (int(found[1]), found[0]) if found else (1001, repr(error))
                headers = {"X-ClickHouse-Exception-Code": code}
                text = f"{text} (version {self.server.engine.version} (official build))\n"
                self.reply(STATUS_BY_CODE.get(code, 500), text.encode(), headers)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def control(self, body):
        server = self.server
        report = {}
        match self.command:
            case "GET":
                report = list(server.statements) if body else server.faults.fired
            case "PATCH":
                server.faults.chance = json.loads(body)
                report, server.faults.at_random = server.faults.at_random, []
            case "POST":
                server.faults.armed.append(json.loads(body))
            case "DELETE":
                server.faults.armed = []
            case "PUT":
                server.faults = Faults()
                server.statements.clear()
                server.engine.reset()
        self.reply(200, json.dumps(report).encode())

    def answer(self, statement):
        engine = self.server.engine
        encoding = self.headers["Content-Encoding"]
        self.server.statements.append(
            {"sql": statement.sql, "settings": statement.settings, "encoding": encoding}
        )
        fault = self.server.faults.take(statement.sql, statement.settings.get("log_comment"))
        kind = fault["kind"]
        if kind == "slow":
            time.sleep(fault["seconds"])
        if kind == "status":
            self.reply(fault["code"], b"<html>The proxy's own page</html>")
            return
        if self.server.version:
            statement.sql = statement.sql.replace("version()", f"'{self.server.version}'")
        if kind not in ("down", "error"):
            output, summary = engine.run(statement, partly=kind == "partial_insert")
        if kind in ("error", "partial_insert"):
            raise engine.error(fault["code"], "A fault set by the test")
        if kind in ("down", "lose_reply"):
            self.close_connection = True
            return
        summary = json.dumps({name: str(count) for name, count in summary.items()})
        self.reply(200, output, {"X-ClickHouse-Summary": summary})

    def authenticate(self):
        user = self.headers.get("X-ClickHouse-User", self.fields.get("user", "default"))
        password = self.headers.get("X-ClickHouse-Key", self.fields.get("password", ""))
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            user, _, password = base64.b64decode(token).decode().partition(":")
        if self.headers["X-ClickHouse-SSL-Certificate-Auth"] and self.connection.getpeercert():
            password = self.server.credentials[1]
        if (user or "default", password) != self.server.credentials:
            raise self.server.engine.error(516, f"{user}: Authentication failed")

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0] or b"0", 16):
            chunks.append(self.read_exactly(size))
            self.read_exactly(2)
        self.read_exactly(2)
        return b"".join(chunks)

    def read_exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionError("The client left in mid-request")
        return data

    def parse_statement(self, body):
        fields, tables = dict(self.fields), {}
        body = decompress(body, self.headers["Content-Encoding"])
        if self.headers.get_content_type() == "multipart/form-data":
            values, files = parse_form(self.headers["Content-Type"], body)
            fields |= values
            body = b""
            for name, data in files.items():
                structure = fields.pop(f"{name}_structure", None)
                if not structure:
                    raise self.server.engine.error(36, f"No structure for external table {name}")
                tables[name] = structure, fields.pop(f"{name}_format", "TabSeparated"), data
        query = fields.get("query", "").encode()
        settings = {name: value for name, value in fields.items() if name not in PROTOCOL}
        parameters = {
            name.removeprefix("param_"): settings.pop(name)
            for name in list(settings)
            if name.startswith("param_")
        }
        if self.command == "GET":
            settings.setdefault("readonly", "2")
        output = fields.get("default_format", self.headers["X-ClickHouse-Format"])
        return Statement(
            *split_data(query + b"\n" + body if query else body),
            database=fields.get("database", self.headers["X-ClickHouse-Database"]),
            output_format=output or "TabSeparated",
            settings=settings,
            parameters=parameters,
            tables=tables,
            session=fields.get("session_id"),
            session_timeout=float(fields.get("session_timeout", 60)),
        )

    def reply(self, status, body, headers=None):
        headers = {
            "X-ClickHouse-Query-Id": self.fields.get("query_id") or uuid.uuid4(),
            "X-ClickHouse-Timezone": self.server.engine.timezone,
        } | (headers or {})
        accepted = self.headers.get("Accept-Encoding", "")
        encoding = next((name for name in ENCODINGS if name in accepted), None)
        if body and encoding and self.fields.get("enable_http_compression") == "1":
            body = compress(body, encoding)
            headers["Content-Encoding"] = encoding
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def matches(wanted, sql):
    """Whether a statement holds some text, whichever names either of them quotes."""
    return wanted.replace("`", "") in sql.replace("`", "")


def parse_form(content_type, body):
    """Return a multipart body's text values and its files."""
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    values, files = {}, {}
    for part in email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts():
        name = part.get_param("name", header="Content-Disposition")
        if part.get_filename():
            files[name] = part.get_payload(decode=True)
        else:
            values[name] = part.get_payload(decode=True).decode()
    return values, files


def compress(data, encoding):
    if encoding == "deflate":
        return zlib.compress(data)
    return pa.compress(data, encoding, asbytes=True)


def decompress(data, encoding):
    if not encoding or not data:
        return data
    if encoding == "deflate":
        return zlib.decompress(data)
    return pa.CompressedInputStream(pa.BufferReader(data), encoding).read()


def main():
    server = Server(**json.loads(sys.argv[1]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    # The pipe closes when the parent ends, however it ends, so no front is left behind.
    sys.stdin.read()


if __name__ == "__main__":
    main()
