"""A stand-in for vLLM or SGLang on loopback, which serves the responses in tests/data/server.

    mock_server.py ENGINE LOG MISHAPS COMMAND...

Runs COMMAND, with the server's address in $URL, and exits with its status. Each request is logged
to LOG as a line of JSON. MISHAPS, joined by commas, befall the first completions in turn.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent.parent / "data" / "server"
RECORDED = (DATA / "completions.jsonl").read_text().splitlines()
ENGINE, LOG, MISHAPS = sys.argv[1], Path(sys.argv[2]), sys.argv[3].split(",")
COUNTERS = {
    "num_drafts": "num_spec_steps",
    "num_draft_tokens": "num_draft_tokens",
    "num_accepted_tokens": "num_accepted_draft_tokens",
}
totals = dict.fromkeys(COUNTERS, 1000)
lock, company, never = threading.Lock(), threading.Barrier(2), threading.Event()


def response_to(request: dict[str, Any]) -> dict[str, Any]:
    responses = [json.loads(line) for line in RECORDED]
    same = (r for r in responses if r["choices"][0]["prompt_token_ids"] == request.get("prompt"))
    response: dict[str, Any] = next(same, responses[0])
    choice, counts = response["choices"][0], response["metrics"]["speculative_decoding"]
    with lock:
        for name, key in COUNTERS.items():
            totals[name] += counts[key]
    if "messages" in request:
        choice["message"] = {"role": "assistant", "content": choice.pop("text")}
    if "messages" in request and ENGINE == "sglang":
        choice["response_token_ids"] = choice.pop("token_ids")
    elif "messages" in request:
        response["prompt_token_ids"] = choice.pop("prompt_token_ids")
    if ENGINE != "vllm":
        del response["metrics"]
    if ENGINE == "sglang" and request.get("return_spec_tokens_details"):
        details = {
            "spec_verify_ct": counts["num_spec_steps"],
            "spec_num_proposed_drafts": counts["num_draft_tokens"],
            "spec_num_correct_drafts": counts["num_accepted_draft_tokens"],
            "spec_correct_drafts_histogram": counts["acceptance_histogram"],
        }
        response["sglext"] = {"spec_tokens_details": details}
    return response


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, body: object, missing_bytes: int = 0) -> None:
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data) + missing_bytes))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        owner = "sglang" if ENGINE == "sglang" else "vllm"
        series = 'vllm:spec_decode_{}_total{{engine="0",model_name="bundled"}} {}\n'
        settings = {"dtype": "float32", "speculative_num_steps": 3, "api_key": "hunter2"}
        if self.path == "/v1/models":
            self.reply(200, {"data": [{"id": "bundled", "owned_by": owner, "max_model_len": 512}]})
        elif self.path == "/server_info" and ENGINE == "sglang":
            self.reply(200, settings)
        elif self.path == "/metrics" and ENGINE != "sglang":
            self.reply(200, "".join(series.format(*pair) for pair in totals.items()))
        else:
            self.reply(404, {"detail": "Not Found"})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"]
        with lock, LOG.open("a") as log:
            mishap = MISHAPS.pop(0) if MISHAPS else ""
            print(json.dumps({"route": self.path, "key": key, **request}), file=log)
        name = "chat_stream.sse" if "messages" in request else "completion_stream.sse"
        stream = (DATA / name).read_text()
        if mishap == "company":  # is answered only once a second request is under way
            company.wait(timeout=60)
        if mishap.isdigit():
            self.reply(int(mishap), {"error": {"message": f"no, {key}"}})
        elif mishap == "hang":
            never.wait()
        elif mishap == "cut":
            self.reply(200, RECORDED[0][:200], missing_bytes=1)
        elif mishap in ("stream", "cut-stream"):
            self.reply(200, stream if mishap == "stream" else "\n\n".join(stream.split("\n\n")[:4]))
        elif mishap in ("no-ids", "abort"):
            reason = "abort" if mishap == "abort" else "stop"
            self.reply(200, {"choices": [{"text": "x", "finish_reason": reason}]})
        else:
            self.reply(200, response_to(request))


def main() -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.request_queue_size = 64
    server.server_bind()
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = {"URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
    others = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    return subprocess.run(sys.argv[4:], env=others | address, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
