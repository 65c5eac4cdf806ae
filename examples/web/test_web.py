import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from examples.web.app import app
from examples.web.mail import agent
from spectre import Runtime
from spectre.testing import Clock

READER = {"address": "reader@example.com"}


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECTRE_STORE", str(tmp_path / "spectre.db"))
    monkeypatch.setenv("OUTBOX", str(tmp_path))
    with TestClient(app) as client:
        yield client


def mail(outbox):
    """The last word of each message: a link, or the welcome."""
    return sorted(file.read_text().split()[-1] for file in outbox.glob("*.txt"))


def work_in_another_process():
    command = [sys.executable, "-m", "spectre", "worker", "--agent", "examples.web.mail:agent", "--until-idle"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def work(folder, clock=None):
    with Runtime(agent, folder / "spectre.db", clock=clock) as worker:
        worker.wait_idle()


def test_the_app_records_and_a_separate_worker_sends(client, tmp_path):
    for _ in range(2):
        assert client.put("/signups/s1", json=READER).status_code == 202
    assert mail(tmp_path) == []
    work_in_another_process()
    (link,) = mail(tmp_path)
    assert client.get("/signups/s1").json() == {"status": "waiting", "error": None}

    for _ in range(2):
        assert client.post(link).json()["status"] == "running"
    assert mail(tmp_path) == [link]
    work_in_another_process()
    assert (client.get("/signups/s1").json()["status"], mail(tmp_path)) == ("completed", [link, "Welcome."])


def test_a_link_confirms_only_its_own_signup(client, tmp_path):
    for id in ("s1", "s2"):
        client.put(f"/signups/{id}", json=READER)
    work(tmp_path)
    response = client.post(mail(tmp_path)[0].replace("/s1/", "/s2/"))
    assert (response.status_code, response.json()) == (409, {"error": "wait_over"})


def test_a_link_expires_after_a_day(client, tmp_path):
    client.put("/signups/s1", json=READER)
    work(tmp_path)
    clock = Clock()
    clock.advance(days=1)
    work(tmp_path, clock)
    (link,) = mail(tmp_path)
    assert client.post(link).status_code == 409
    assert client.get("/signups/s1").json() == {"status": "failed", "error": "link_expired"}


def test_bad_requests_are_refused(client):
    assert client.put("/signups/s1", json={"address": "nobody"}).status_code == 422
    assert client.get("/signups/s1").status_code == 404
    client.put("/signups/s1", json=READER)
    assert client.put("/signups/s1", json={"address": "other@example.com"}).status_code == 409
