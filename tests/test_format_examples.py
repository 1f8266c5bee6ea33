"""The examples in the pages about formats are real, and the pages' own recipes give the hashes that they show."""

import hmac
import json
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from zlib import crc32

from moorlog.tlog.head import Head
from moorlog.tlog.policy import Policy
from moorlog.verify.auditor_statement import AuditorStatement
from moorlog.verify.fraud import FraudFile
from moorlog.verify.trust import Trust
from tests.pages import blocks_in, read_page


def example(page, start):
    return next(text for text in blocks_in(page, "text") if text.startswith(start))


def base64url(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def test_the_head_the_trust_file_and_the_statement_verify():
    policy = Policy(example("formats.md", "log "))
    assert Head(example("formats.md", "example.com/log").encode(), policy).size == 6
    assert Trust(example("formats-trust.md", "moorlog/trust/")).origin == "example.com/log"
    statement = example("formats-trust.md", "moorlog/auditor/")
    assert AuditorStatement.parse(statement.encode()).key.name == "auditor.example.com"


def test_the_grant_has_the_entry_id_that_is_shown():
    text, _ = example("formats-entries.md", "moorlog/grant/").split("\n\n")
    entry_id = sha256(f"{text}\n".encode()).hexdigest()
    assert f"here `{entry_id[:8]}…`" in read_page("formats-entries.md")


def test_the_stored_step_gives_the_disclosures_and_the_commitment():
    line = example("formats-records.md", "0187c77c").splitlines()[1]
    assert int(line[:8], 16) == crc32(line[8:].encode())
    _, _, commitment, _, seed, _ = json.loads(line[8:])

    def derive(text):
        return hmac.digest(b64decode(seed), text.encode(), "sha256")

    def disclose(number, name, value):
        salt = base64url(derive(f"salt {number}")[:16])
        disclosure = base64url(json.dumps([salt, name, value], separators=(",", ":")).encode())
        digest = base64url(sha256(disclosure.encode()).digest())
        assert f'{digest[:8]}…     ["{salt}","{name}",' in read_page("formats-records.md")
        return {"_sd": [digest]}

    event = {"type": "state", **disclose(1, "value", disclose(0, "cents", 400))}
    top = json.dumps({"events": [event]}, separators=(",", ":"))
    assert hmac.digest(derive("key"), top.encode(), "sha256").hex().startswith(commitment)


def test_the_fraud_proof_has_the_fields_of_one():
    (text,) = blocks_in("formats-proofs.md", "json")
    assert tuple(json.loads(text)) == FraudFile.__struct_fields__
