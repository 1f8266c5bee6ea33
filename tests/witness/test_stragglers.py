"""Witnesses that a served log's quorum does not wait for, or waits for in vain."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import moorlog
from moorlog.errors import Unavailable
from moorlog.log.map import KEPT_VERSIONS
from moorlog.tlog.head import parse_head
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.keys import Algorithm
from moorlog.witness.protocol import Request
from tests.support import service
from tests.witness.world import mock, reserved_url, until, web

KEYS = {name: PrivateKey.generate(name, Algorithm.ED25519_COSIGNATURE) for name in ("fast", "slow", "gone")}


def cosign(name, body):
    return (200, bytes(parse_head(Request.parse(body).head)[0].sign(KEYS[name]))) if body else (404, b"")


def set_policy(log_dir, quorum, **urls):
    lines = "".join(f"witness {name} {KEYS[name].key} {url}\n" for name, url in urls.items())
    file = log_dir / "policy"
    file.write_text(file.read_text().replace("quorum none", f"{lines}quorum {quorum}"))


def test_a_busy_logs_histories_have_the_cosignature_of_a_slow_auditor_outside_the_quorum(log_dir, writer):
    rounds, stop = [], threading.Event()

    def fast(_, body):
        rounds.append(body)
        return cosign("fast", body)

    def slow(_, body):
        outrun = len(rounds) + KEPT_VERSIONS + 2
        until(lambda: len(rounds) > outrun or stop.is_set() or not body)
        return cosign("slow", body)

    def keep_busy():
        while not stop.is_set():
            log.run("busy").checkpoint(b"", wait="witnessed")

    with mock(fast) as first, mock(slow) as second, reserved_url() as third:
        set_policy(log_dir, "fast", fast=first, slow=second, gone=third)
        with (
            service("serve", log_dir) as server,
            moorlog.connect(server.url, key=writer, policy=log_dir / "policy") as log,
            ThreadPoolExecutor(1) as thread,
        ):
            busy = thread.submit(keep_busy)
            try:
                for run in "abc":
                    log.run(run).checkpoint(b"", status="completed", wait="witnessed")
                    file = bytes(log.history(run))
                    moorlog.verify(file, log.policy, signer=writer.key, auditor=KEYS["slow"].key, require="complete")
            finally:
                stop.set()
            busy.result()


def test_a_time_out_says_who_is_missing_and_why_but_quotes_no_url_and_no_answer(log_dir, writer):
    with mock(lambda *_: (403, b"entry 6 of run secret")) as refusing, reserved_url() as gone:
        set_policy(log_dir, "slow", slow=refusing, gone=gone)
        with service("serve", log_dir) as server, moorlog.connect(server.url, key=writer) as log:
            until(lambda: web.get(f"{server.url}/v1/overview").text.count('"answering":false') == 2)
            for wait in (
                lambda: log.run("a").checkpoint(b"", wait="witnessed", timeout=0.1),
                lambda: log.receipt("checkpoint:a:1", wait="witnessed", timeout=0.3),
            ):
                with pytest.raises(Unavailable, match="gone: it cannot be reached; slow: it does not trust") as late:
                    wait()
                assert "secret" not in str(late.value) and "127.0.0.1" not in str(late.value)
