"""Threads, reply files and an OpenAI-compatible server for the evaluation tests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hf_mpc.evaluation.cases import load_cases

CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|endoftext|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


def make_thread(thread_id, *texts, act="answer"):
    messages = [
        {"speaker": f"user{i % 2 + 1}", "text": text, "reply_to": i - 1 if i else None, "act": act}
        for i, text in enumerate(texts)
    ]
    return {"thread_id": thread_id, "messages": messages}


def write_replies(path, data, text=None):
    rows = [{"id": case.id, "text": text or case.reply["text"]} for case in load_cases(data).items]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class FakeEndpoint(ThreadingHTTPServer):
    """Answers with `respond(body)`: a text, or a (status, headers) pair for a failure."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.bodies, self.authorizations = ["fake"], [], []
        self.respond = lambda body: "try a reboot"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send_json(200, {}, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.authorizations.append(self.headers["Authorization"])
        answer = self.server.respond(body) if self.path == "/v1/chat/completions" else (404, {})
        if isinstance(answer, tuple):
            self._send_json(*answer, {"error": f"rejected {self.headers['Authorization']}"})
        else:
            self._send_json(200, {}, {"choices": [{"message": {"content": answer}}]})

    def log_message(self, *_):
        pass

    def _send_json(self, status, headers, content):
        payload = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(payload))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)
