import json
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import chat
import filings
import pytest

from federation import DeadLetter, JobError, Throttled, Unavailable
from federation.testing import Harness

SAMPLE = Path(__file__).with_name("sample")
USAGE = {"prompt_tokens": 100, "completion_tokens": 25}


class StandIn(BaseHTTPRequestHandler):
    """Gives the refusals in `refusals`, and then answers with the question's length."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"content": f" {len(request['messages'][0]['content'])}\n"}
        reply = (200, {}, {"choices": [{"message": answer}], "usage": USAGE})
        status, headers, body = self.server.refusals.pop() if self.server.refusals else reply
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def refusals(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.refusals = []
        monkeypatch.setattr(chat, "URL", f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.serve_forever).start()
        yield server.refusals
        server.shutdown()


def test_a_companys_fields_are_joined_and_a_429_costs_nothing(refusals):
    from pipeline import app

    refusals.append((429, {"Retry-After": "1"}, {"error": {"message": "slow down"}}))
    company = max(filings.companies(SAMPLE), key=lambda it: len(it["paths"]))
    report = Harness(app).run("filings.split", company)
    parts = report.on("filings.read")
    assert report.is_done
    assert [it.runs for it in parts] == [1] * len(parts)
    assert report.cost == pytest.approx(2 * len(parts) * 0.0004)
    joined = report.on("filings.join")[0].result
    assert joined["company"] == company["name"]
    assert set(joined["risk"]) == {it.result["risk"] for it in parts}


@pytest.mark.parametrize(
    ("status", "headers", "error", "kind", "wait_ms"),
    [
        (429, {"Retry-After": "20"}, {}, Throttled, 20_000),
        (429, {"Retry-After": formatdate(0, usegmt=True)}, {}, Throttled, 0),
        (429, {"Retry-After": "soon"}, "not an object", Throttled, None),
        (429, {}, {"code": "insufficient_quota"}, Unavailable, None),
        (401, {}, {"message": "wrong key sk-secret"}, Unavailable, None),
        (400, {}, {"message": "too long"}, DeadLetter, None),
        (500, {}, {}, JobError, None),
    ],
)
def test_each_refusal_has_its_verdict(refusals, status, headers, error, kind, wait_ms):
    refusals.append((status, headers, {"error": error}))
    with pytest.raises(JobError) as raised:
        chat.ask("m", "q")
    assert (type(raised.value), raised.value.wait_ms) == (kind, wait_ms)
    assert "secret" not in str(raised.value)


def test_a_filings_parts_have_only_its_main_text():
    filing = "<TEXT><style>p {}</style><P>Net&nbsp;sales\n rose.</P></TEXT><TEXT>Exhibit</TEXT>"
    assert filings.parts(filing) == ["Net sales rose."]
