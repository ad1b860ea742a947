"""Servers on loopback."""

import contextlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def completion(text, **choice):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"} | choice]}), {}


class ChatServer(ThreadingHTTPServer):
    """`answer(prompt, how often it was asked before)` gives a status, a body and headers."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()
        self.in_flight = self.most_in_flight = 0
        self.endpoint = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        content = body["messages"][0]["content"]
        with server.lock:
            before = sum(request["body"] == body for request in server.requests)
            request = {"body": body, "path": self.path, "key": self.headers["Authorization"], "at": time.monotonic()}
            server.requests.append(request)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        status, text, headers = server.answer(content if isinstance(content, str) else content[-1]["text"], before)
        with server.lock:
            server.in_flight -= 1
        with contextlib.suppress(OSError):  # the client has given up
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
