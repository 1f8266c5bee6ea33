import hashlib

import pytest

from moorlog import InputError
from moorlog.storage.object_store import Bucket
from tests.buckets import listening


@pytest.mark.parametrize("ignored", ["if-match", "if-none-match"])
def test_a_bucket_that_ignores_a_condition_is_refused(command, point_at, log_dir, ignored):
    files = {}

    def answer(request, body):
        old = files.get(request.path)
        tag = old and hashlib.sha256(old).hexdigest()
        if request.command != "PUT":
            return (200, {"etag": tag}, old) if old else (404, {}, b"")
        holds = {"if-match": request.headers["if-match"] == tag, "if-none-match": old is None}
        if any(name in request.headers and name != ignored and not holds[name] for name in holds):
            return 412, {}, b""
        files[request.path] = body
        return 200, {"etag": hashlib.sha256(body).hexdigest()}, b""

    with listening(answer) as url:
        point_at(url)
        with pytest.raises(InputError) as raised:
            Bucket("s3://logs/log").prove_conditional()
        assert raised.value.code == "unsafe_bucket"


def test_without_credentials_no_client_is_made(point_at, monkeypatch):
    monkeypatch.setattr("obstore.store.S3Store", None)
    with pytest.raises(InputError) as raised:
        Bucket("s3://logs/log")
    assert raised.value.code == "no_credentials"


@pytest.mark.parametrize("url", ["logs", "s3://", "gs://logs", "s3://logs//log", "s3://logs/../log", "s3://a:b@logs"])
def test_a_malformed_name_is_refused(point_at, url):
    with pytest.raises(InputError, match="s3://BUCKET"):
        Bucket(url)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ACCESS_KEY_ID", "hidden\n"),
        ("AWS_SECRET_ACCESS_KEY", "hidden "),
        ("AWS_SESSION_TOKEN", "hidden\r"),
        ("AWS_REGION", "\ufeffhidden"),
        ("AWS_DEFAULT_REGION", "hidden\r\n"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:99999"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:port"),
        ("AWS_ENDPOINT_URL_S3", "http://[::1"),
    ],
)
def test_a_malformed_variable_is_named_and_not_shown(point_at, monkeypatch, name, value):
    monkeypatch.setattr("obstore.store.S3Store", None)
    point_at("http://127.0.0.1:1")
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as raised:
        Bucket("s3://logs/log")
    assert "hidden" not in str(raised.value)
