"""The HTTP side: signatures, bodies and faults."""

import base64
import hashlib
import hmac
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from requests_toolbelt import MultipartDecoder

from standin import annotations, jobs, metadata, projects  # noqa: F401  (They register their routes.)
from standin.database import Call, Database, HttpError
from standin.faults import Faults
from standin.routing import Reply, dispatch


class StandIn(ThreadingHTTPServer):
    """Serves while open. A legacy server plays `version`: 3.0, 3.2, or 3.3 for one whose attached files have keys.

    Attributes
    ----------
    before
        Called with each request before it is handled. It may act as a person would, raise an HttpError, or give
        the name of a fault.
    spared
        The ids of accounts that `faults` and `before` leave alone, and whose requests are not kept in `calls`.
    """

    request_queue_size = 256

    def __init__(self, generation, version="3.2"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.generation = generation
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.db = Database(generation, version)
        self.lock = threading.RLock()
        self.faults = Faults()
        self.before = lambda call: None
        self.spared = set()
        self.calls = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def identify(self, request):
        headers = request.headers
        fields = [request.command, "", headers.get("content-type", ""), headers.get("date")]
        if self.generation != "current":
            fields.append(request.path)
        public, _, signature = headers.get("authorization", "").removeprefix("CYTOMINE ").partition(":")
        for user in self.db.all("User"):
            if user["publicKey"] == public and headers.get("date"):
                digest = hmac.new(user["privateKey"].encode(), "\n".join(fields).encode(), hashlib.sha1).digest()
                if base64.b64encode(digest).decode() == signature:
                    return user
        raise HttpError(401, "Unauthorized")

    def answer(self, call, request, content):
        with self.lock:
            reply = dispatch(self.db, call)
            if not callable(reply.content):
                return encoded(reply)
        # The image server is a service of its own, which holds up no other request.
        return Reply(reply.content())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle_any(self):
        server = self.server
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        url = urlsplit(self.path)
        if url.path.startswith("/ims/"):
            return self.send(Reply(server.db.blobs[int(url.path.removeprefix("/ims/"))]))
        fault = None
        try:
            user = server.identify(self)
            call = Call(
                self.command, url.path.removeprefix("/api/"), dict(parse_qsl(url.query)), self.parse(content), user
            )
            if user["id"] not in server.spared:
                server.calls.append(call)
                time.sleep(server.faults.latency)
                fault = server.before(call) or server.faults.draw()
            if fault == "error":
                raise HttpError(503, "Service unavailable")
            if fault in ("timeout", "late save"):
                time.sleep(server.faults.stall)
            reply = None if fault == "timeout" else server.answer(call, self, content)
        except HttpError as error:
            reply = encoded(Reply({"success": False, "errors": {"message": str(error)}}, error.status))
        if fault in (None, "error"):
            return self.send(reply)
        self.close_connection = True
        return None

    do_GET = do_POST = do_PUT = do_DELETE = handle_any  # noqa: N815

    def parse(self, content):
        kind = self.headers.get("content-type", "")
        if kind.startswith("multipart/"):
            parts = MultipartDecoder(content, kind).parts
            return {part.headers[b"content-disposition"].decode().split('"')[1]: part.content for part in parts}
        return json.loads(content) if content else None

    def send(self, reply):
        self.send_response(reply.status)
        self.send_header("content-length", str(len(reply.content)))
        if reply.location:
            self.send_header("location", reply.location)
        self.end_headers()
        self.wfile.write(reply.content)


def encoded(reply):
    if not isinstance(reply.content, bytes):
        reply.content = json.dumps(reply.content).encode()
    return reply
