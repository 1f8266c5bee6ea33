"""The tests of a directory's connection, run again on a served log, and on a private one through the asyncio twin."""

import asyncio
import inspect
import threading

import pytest

import moorlog
from moorlog.evidence.token import make_token
from moorlog.log.directory import Directory
from moorlog.runtime.aio import AsyncLog, AsyncRun
from moorlog.runtime.log import Log
from moorlog.runtime.run import Run
from tests.runtime.test_log import *  # noqa: F403
from tests.runtime.test_run import *  # noqa: F403
from tests.support import ORIGIN


class Blocking:
    """Drives the twin, on one event loop, for tests that do not await."""

    def __init__(self, twin, loop):
        self._twin = twin
        self._loop = loop

    def wait(self, awaitable):
        async def awaited():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), self._loop).result()

    def __getattr__(self, name):
        found = getattr(self._twin, name)

        def call(*args, **kwargs):
            result = found(*args, **kwargs)
            if inspect.isasyncgen(result):
                return iter(lambda: self.wait(anext(result, None)), None)
            result = self.wait(result)
            return Blocking(result, self._loop) if isinstance(result, AsyncRun) else result

        return call if callable(found) else found


@pytest.fixture(params=["url", "asyncio"])
def log_dir(request, tmp_path):
    moorlog.init(tmp_path / "log", ORIGIN, private=request.param == "asyncio")
    return tmp_path / "log"


@pytest.fixture
def log(site, log_dir, policy):
    """It signs with the directory's keys, as a directory's connection does: grants as owner, the rest as writer."""
    if not site.service.private:
        with moorlog.connect(site.url, policy=policy) as connection:
            connection._directory = Directory(log_dir)
            yield connection
        return
    twin = moorlog.connect_async(site.url, policy=policy, token=make_token(site.key("owner"), ORIGIN))
    twin._blocking._directory = Directory(log_dir)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    blocking = Blocking(twin, loop)
    yield blocking
    blocking.close()
    blocking.wait(loop.shutdown_asyncgens())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.mark.parametrize(("blocking", "twin"), [(Log, AsyncLog), (Run, AsyncRun)])
def test_the_twin_has_every_method(blocking, twin):
    public = {name for name in dir(blocking) if not name.startswith("_")}
    # Outboxes and adapters use these, and they take a blocking connection.
    for_adapters = {"as_receipt", "flush_before_cases", "granted_signer", "on_close", "signer", "signer_check"}
    assert public - set(dir(twin)) <= for_adapters
