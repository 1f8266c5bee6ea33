"""Retries, tokens, and servers that are slow, endless or not moorlog at all."""

import asyncio
import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

import moorlog
from moorlog import InputError, NotFound, Refused, Unavailable
from moorlog.client import session
from moorlog.client.http import Http
from moorlog.evidence.token import make_token
from moorlog.server.http.responses import Response, answer, problem
from moorlog.server.http.router import busy
from tests.served import eventually
from tests.support import ORIGIN, chain


@pytest.fixture
def pauses(monkeypatch):
    """The session's pauses, which pass on its clock alone."""

    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return time.monotonic() + sum(self)

    monkeypatch.setattr(session, "time", clock := Clock())
    monkeypatch.setattr(session.Session, "_pause", lambda self, seconds: clock.sleep(seconds))
    return clock


def fail(site, path, failures, *, after_the_work=False):
    async def handler(request, honest):
        if not failures:
            return await honest(request)
        if after_the_work:
            await honest(request)
        return failures.pop(0)

    site.intercept(path, handler)


@contextmanager
def raw_server(talk):
    def run():
        with suppress(OSError), listener.accept()[0] as connection:
            talk(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=run)
        thread.start()
        with closing(Http(f"http://127.0.0.1:{listener.getsockname()[1]}")) as http:
            yield http
        thread.join()


def test_an_entry_whose_answers_are_lost_is_logged_once(site, pauses):
    gateway = answer(b"<html>", status=502)
    fail(site, "/add", [gateway, gateway, problem(busy("")), answer(b"", status=408)], after_the_work=True)
    with site.connect(retry_for=600) as log:
        assert log.run("run").checkpoint(b"").index == 2
    assert site.size() == 3
    assert len(pauses) == 4 and pauses[0] < pauses[1] < pauses[3] < 1 <= pauses[2]  # The third is Retry-After.


def test_closing_the_log_ends_a_call_that_is_retrying(site):
    fail(site, "/v1/head", failures := [problem(busy(""))] * 100)
    with ThreadPoolExecutor(1) as pool:
        with site.connect(retry_for=20) as log:
            call = pool.submit(log.head)
            eventually(lambda: len(failures) < 100)
        with pytest.raises(InputError, match="is closed"):
            call.result()


def test_a_time_out_is_retried(site, pauses, monkeypatch):
    monkeypatch.setattr(session, "_RESPONSE_SECONDS", 0.1)

    async def late_once(request, honest):
        response = await honest(request)
        if not pauses:
            await asyncio.sleep(0.5)
            return answer(b"too late")
        return response

    def pause(clock, seconds):
        clock.append(seconds)
        monkeypatch.setattr(session, "_RESPONSE_SECONDS", 60)

    monkeypatch.setattr(type(pauses), "sleep", pause)
    site.intercept("/add-batch", late_once)
    with site.connect() as log:
        assert log.submit(chain(log.signer(), "run", 1))[0].index == 2
    assert len(pauses) == 1


def test_a_run_goes_on_after_giving_up_on_an_entry_that_was_logged(site):
    fail(site, "/add", [answer(b"", status=503)], after_the_work=True)
    with site.connect(retry_for=0) as log:
        run = log.run("run")
        with pytest.raises(Unavailable, match="503"):
            run.checkpoint(b"one")
        assert run.checkpoint(b"two").checkpoint_id == "checkpoint:run:2"


def test_a_server_that_is_down_is_tried_for_the_time_given(policy, pauses):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}"
        with moorlog.connect(url, policy=policy, retry_for=60) as log, pytest.raises(Unavailable) as failed:
            log.head()
    assert failed.value.code == "unreachable" and "secret" not in str(failed.value)
    assert 30 < sum(pauses) <= 60 and len(pauses) < 40


@pytest.mark.parametrize(
    ("response", "kind", "words"),
    [
        (answer(b"<html>", status=404), NotFound, "is that the log's URL"),
        (answer(b"<html>", status=403), Refused, "403"),
        (answer(b"who are you?", status=401), Refused, "401"),
        (answer(b"<html>"), Unavailable, "does not answer as a moorlog server does"),
        (answer(b'{"origin":"a","policy":"junk","private":false}'), Unavailable, "policy is malformed"),
        (Response(301, [(b"location", b"/v1/head")], b""), Unavailable, "redirects"),
    ],
)
def test_what_is_not_a_log_is_named_at_once(site, pauses, response, kind, words):
    fail(site, "/v1/log", [response] * 2000)
    with site.connect(policy=None) as log, pytest.raises(kind, match=words):
        log.tip("run")
    assert not pauses


@pytest.mark.parametrize(
    ("path", "response"),
    [
        ("/v1/log", answer(b'{"unknown":' + b"[" * 5000)),
        ("/v1/log", answer(b'{"unknown":' + b"[" * 5000, status=404)),
        ("/add-batch", answer(b"\x91\x81\xa7unknown" + b"\x91" * 5000)),
    ],
    ids=["document", "problem", "batch"],
)
def test_an_answer_that_is_nested_too_deeply_is_not_a_logs(site, path, response):
    fail(site, path, [response] * 10)
    with site.connect(policy=None) as log, pytest.raises(NotFound if response.status == 404 else Unavailable):
        log.submit(chain(site.key("writer"), "run", 1))


def test_a_key_renews_its_token_and_a_token_alone_cannot(private_site, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: 1e9)
        expired = make_token(private_site.key("writer"), ORIGIN)
    with private_site.connect(token=expired) as log:
        assert list(log.runs()) == []
    with private_site.connect(token=expired, key=None) as log, pytest.raises(Refused, match="expired"):
        list(log.runs())


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", "http://127.0.0.1/log?a=b"])
def test_a_bad_url_is_bad_input(url):
    with pytest.raises(InputError, match="is not a URL"):
        moorlog.connect(url)


@pytest.mark.parametrize(
    ("start", "rest", "pause", "code"),
    [
        (b"HTTP/1.1 200 OK\r\nx: ", b"x", 0.02, "timeout"),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.02, "timeout"),
        (b"HTTP/1.1 200 OK\r\n\r\n", bytes(4096), 0, "too_large"),
        (b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + gzip.compress(bytes(1 << 22)), b"", 0, "too_large"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nshort", b"", 0, "unreachable"),
        (b"SSH-2.0\r\n", b"", 0, "unreachable"),
    ],
    ids=["slow headers", "slow body", "endless", "bomb", "cut short", "not HTTP"],
)
def test_an_answer_is_bounded_in_time_and_size(start, rest, pause, code):
    def talk(connection):
        connection.recv(4096)
        connection.sendall(start)
        while rest:
            connection.sendall(rest)
            time.sleep(pause)

    with raw_server(talk) as http, pytest.raises(Unavailable) as failed:
        http.request("", limit=1 << 16, timeout=0.15 if pause else 60)
    assert failed.value.code == code


def test_a_slow_reader_does_not_stretch_the_deadline():
    taken, over = [], threading.Event()

    def talk(connection):
        while not over.wait(0.02):
            taken.append(len(connection.recv(1 << 20)))

    with raw_server(talk) as http:
        with pytest.raises(Unavailable, match="in time"):
            http.request("", body=bytes(1 << 26), limit=1, timeout=0.2)
        over.set()
    assert sum(taken) < 1 << 25


def test_the_twin_leaves_the_loop_free_and_a_cancelled_call_still_counts(site, policy, writer):
    release = threading.Event()

    async def held(request, honest):
        response = await honest(request)
        await asyncio.to_thread(release.wait, 60)
        return response

    async def main():
        async with moorlog.connect_async(site.url, key=writer, policy=policy) as log:
            run = await log.run("run")
            waiting = asyncio.create_task(run.checkpoint(b"one"))
            await asyncio.to_thread(eventually, lambda: site.size() == 3)
            assert (await log.head()).size == 3 and not waiting.done()
            waiting.cancel()
            release.set()
            return await run.checkpoint(b"two")

    site.intercept("/add", held)
    assert asyncio.run(main()).checkpoint_id == "checkpoint:run:2"
