"""`moorlog publish` and `moorlog mirror`.

Each command imports the log after `require_posix`, so that its help works on any system.
"""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.cli.operator import serve
from moorlog.errors import InputError, Unavailable
from moorlog.log.directory import Directory
from moorlog.storage.object_store import open_object_store
from moorlog.storage.posix import require_posix
from moorlog.tlog.head import Head
from moorlog.tlog.keyfile import holds_private_key

IntervalOption = Annotated[str, Option(metavar="DURATION", help="How often to look for new entries.")]


def publish(
    directory: options.DirArgument,
    target: Annotated[str, Argument(help="A directory, or s3://BUCKET/PREFIX.")],
    follow: Annotated[bool, Option("--follow", help="Go on publishing as the log grows.")] = False,
    interval: IntervalOption = "1s",
    expose_private: Annotated[
        bool, Option("--expose-private", help="Publish a private log's entries to whoever can read TARGET.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Keep a directory or a bucket as a static tlog-tiles log, for any web server or CDN."""
    require_posix("publishing a log")
    from moorlog.log.local import LocalLog
    from moorlog.log.replication.kept_heads import Pager, write_page
    from moorlog.log.replication.publish import publish as publish_tiles

    pause = options.period(interval)
    object_store = open_object_store(target)
    # When following, each size and each problem is reported once.
    last_size = None
    last_problem = ""
    with closing(LocalLog(directory)) as log:
        if log.store.settings.private and not expose_private:
            raise InputError("this log is private, and static files check no tokens; --expose-private publishes it")
        if "://" not in target:
            _check_can_be_served(Path(target))
        kept_heads = Pager(log)
        while True:
            try:
                with output.progress("Publishing") as progress:
                    head = publish_tiles(log, object_store, progress)
                while kept_heads.step(partial(write_page, log, object_store)):
                    pass
            except Unavailable as error:
                if not follow:
                    raise
                if str(error) != last_problem:
                    output.notice("warning", f"{error}; trying again")
                last_problem = str(error)
            else:
                if head.size != last_size:
                    _report_published(head, object_store.name, as_json)
                last_size = head.size
                last_problem = ""
            if not follow:
                return
            time.sleep(pause)


def _check_can_be_served(target: Path) -> None:
    """Raise `InputError` if a directory is a log's or another party's, whose secrets a web server would give out."""
    if Directory(target).data.exists():
        raise InputError(f"{target} holds a store, and maybe keys; publish into a directory of its own")
    for path in [*target.glob("*.key"), *target.glob("keys/*.key")]:
        if holds_private_key(path):
            raise InputError(f"{target} holds the private key {path}; publish into a directory of its own")


def _report_published(head: Head, target: str, as_json: bool) -> None:
    if as_json:
        output.print_json({"ok": True, "origin": head.origin, "size": head.size, "root": head.root})
    else:
        print(output.escape(f"published {head.size} entries to {target}"), flush=True)


def mirror(
    directory: Annotated[Path, Argument(metavar="DIR", help="Where the mirror keeps its store.")],
    log: Annotated[
        str, Option("--log", envvar="MOORLOG_LOG", metavar="LOG", help="A URL, s3://BUCKET, or a directory.")
    ],
    policy: options.OptionalPolicyOption = None,
    trust: options.PolicyOfTrustOption = None,
    listen: serve.ListenOption = "127.0.0.1:8080",
    interval: IntervalOption = "250ms",
    private: Annotated[bool, Option("--private", help="Make a new DIR private, whatever LOG says.")] = False,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    tls_cert: serve.TlsCertOption = None,
    tls_key: serve.TlsKeyOption = None,
    request_timeout: serve.RequestTimeoutOption = "30s",
    access_log: serve.AccessLogOption = False,
) -> None:
    """Keep a verified copy of a log, and serve its whole read API. It needs no key of the log's."""
    require_posix("keeping a mirror")
    from moorlog.log.replication.follower import Mirror, prepare_mirror
    from moorlog.server.http.listener import Listener, log_as_json
    from moorlog.server.service import Service
    from moorlog.sources.copies import open_copy
    from moorlog.sources.heads import compare_mirror_with_remembered

    listener = Listener(listen, tls_cert, tls_key, options.period(request_timeout), access_log)
    trusted = options.require_policy(policy, trust)
    pause = options.period(interval)
    reader, token = options.load_reader(key, key_name)
    with listener.bind() as bound, open_copy(log, trusted, reader, token, private=private) as read_copy:
        with output.progress("Mirroring") as progress:
            prepare_mirror(Directory(directory), trusted, read_copy, progress)
        compare_mirror_with_remembered(log, directory)
        log_as_json()
        service = Service(directory, follower=lambda local: Mirror(local, read_copy, pause))
        serve.run(service, listener, bound)
