"""A stand-in for the wandb server on loopback, and a reader of wandb's own logs."""

import gzip
import json
import re
import struct
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, FILE_HEADER, CHUNK_HEADER = 32768, 7, struct.Struct("<IHB")
ENTITY = "lab"


def read_records(path):
    """The records of a .wandb file, which is a LevelDB log."""
    data, position, pending = path.read_bytes(), FILE_HEADER, b""
    while position + CHUNK_HEADER.size <= len(data):
        if (left := -position % BLOCK) in range(1, CHUNK_HEADER.size):
            position += left
            continue
        _, size, kind = CHUNK_HEADER.unpack_from(data, position)
        position += CHUNK_HEADER.size + size
        pending += data[position - size : position]
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class Server(ThreadingHTTPServer):
    """Keeps runs and views. It writes a run's lines at the offset that the client gives."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.forget()

    def forget(self):
        self.received, self.runs, self.views = [], {}, {}
        self.files = defaultdict(lambda: defaultdict(dict))

    def lines(self, run, name):
        return [json.loads(line) for _, line in sorted(self.files[run][f"wandb-{name}"].items())]

    def stream(self, run, files):
        for name, part in files.items():
            self.files[run][name].update(enumerate(part["content"], part["offset"]))
        return {}

    def answer(self, operation, given):
        owner = {"id": "1", "name": ENTITY}
        if operation == "UpsertBucket":
            run = self.runs.setdefault(given["name"], {})
            run.update({key: value for key, value in given.items() if value is not None})
            project = {"id": "1", "name": run["project"], "entity": owner}
            return {"upsertBucket": {"bucket": {"id": run["name"], "name": run["name"], "project": project}}}
        if operation == "RunResumeStatus":
            return {"model": {"id": "1", "name": given["project"], "bucket": self._resumed(given["name"])}}
        if operation == "View":
            edges = [{"node": view} for view in self.views.values() if view["name"] == given["viewName"]]
            return {"project": {"allViews": {"edges": edges}} if given["entityName"] == ENTITY else None}
        if operation == "UpsertView2":
            if given["entityName"] != ENTITY:
                return None
            key = given.get("id") or str(len(self.views) + 1)
            self.views[key] = {**given, "id": key}
            return {"upsertView": {"view": self.views[key]}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}"}}

    def _resumed(self, name):
        if name not in self.runs:
            return None
        history = [json.dumps(row) for row in self.lines(name, "history.jsonl")]
        return {
            **{key: self.runs[name].get(key) for key in ("name", "displayName", "config", "tags")},
            **dict.fromkeys(["logLineCount", "eventsLineCount"], 0),
            "id": name,
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsTail": "[]",
            "summaryMetrics": json.dumps([{}, *self.lines(name, "summary.json")][-1]),
            "wandbConfig": '{"t": {}}',
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append(body)
        reply = {}
        if self.path.endswith("/file_stream"):
            reply = self.server.stream(self.path.split("/")[-2], json.loads(body).get("files", {}))
        elif self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            data = self.server.answer(operation, request.get("variables"))
            reply = {"data": data} if data else {"errors": [{"message": "permission denied"}]}
        content = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
