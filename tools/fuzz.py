"""Fuzz one parser with atheris, under a memory cap. Only a `MoorlogError` may come out of it.

    pip install -e ".[dev]" atheris
    python -m tools.fuzz history -max_total_time=60

Further arguments go to libFuzzer. An input that fails is saved as `crash-HASH`; name that file after the target to
run it alone. An input's first byte picks how the rest is used: as it is, or as a part that is signed again, so that
a change to it gets past the signatures.
"""

import asyncio
import base64
import json
import random
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock
from uuid import UUID
from zlib import crc32

import atheris
import httpx
import msgspec
from asn1crypto import cms, tsp
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

with atheris.instrument_imports(include=["moorlog"], exclude=["moorlog.log", "moorlog.client"]):
    import moorlog
    from moorlog.cli.agent.anchor_record import read_record
    from moorlog.client import discovery as discovering
    from moorlog.client.http import Http
    from moorlog.client.proxies import proxy_for
    from moorlog.errors import InputError, MoorlogError
    from moorlog.evidence.canonical import canonical_json
    from moorlog.evidence.entry import Entry
    from moorlog.evidence.formats.names import ENVELOPE_FORMAT, FLOW_FORMAT, SUMMARY_FORMAT
    from moorlog.evidence.formats.registry import FORMATS
    from moorlog.evidence.grants import Rights
    from moorlog.evidence.keyed_names import keyed_name
    from moorlog.evidence.records.commit import Disclosed, Record, events_to_json
    from moorlog.evidence.records.erasure import Erasure
    from moorlog.evidence.records.opening import OpenedRecord
    from moorlog.evidence.records.withholding import Withholding
    from moorlog.evidence.token import check_token, make_token
    from moorlog.file_kinds import looks_like
    from moorlog.log.directory import Directory
    from moorlog.log.genesis import load_genesis, sign_genesis
    from moorlog.log.replication.bucket_head import BucketHead
    from moorlog.parties.card import Card, Terms
    from moorlog.parties.fingerprints import parse_fingerprint
    from moorlog.parties.witness_list import with_witnesses
    from moorlog.protocol.discovery import DESCRIPTION_PATH, DID_PATH, Description, Site
    from moorlog.protocol.kept_heads_page import parse_page
    from moorlog.protocol.results import parse_leaf
    from moorlog.runtime.adapter.events import parse_json
    from moorlog.runtime.aep import import_records
    from moorlog.runtime.aep.plan import ImportPlan
    from moorlog.runtime.aep.records import RecordFile
    from moorlog.runtime.records import lines
    from moorlog.server.commits.rate_limits import RateLimits
    from moorlog.server.front_ends import messages
    from moorlog.server.log_app import log_app
    from moorlog.server.service import Service
    from moorlog.signers.locations import parse_reference
    from moorlog.signers.pkcs11_uri import Pkcs11Uri
    from moorlog.signers.vault_uri import VaultUri
    from moorlog.storage.lmdb_commits import can_renumber, has_impossible_numbers
    from moorlog.storage.lmdb_env import Database
    from moorlog.storage.lmdb_verify import check_rows, structural_problems
    from moorlog.storage.object_store import File, Folder
    from moorlog.text import decode_saved
    from moorlog.tlog.head import Head, TreeState, parse_head
    from moorlog.tlog.keyfile import REFERENCE_START, PrivateKey
    from moorlog.tlog.keys import Algorithm
    from moorlog.tlog.merkle import Frontier, leaf_hash, verify_consistency
    from moorlog.tlog.note import Signature, join_note, split_note
    from moorlog.tlog.policy import Policy
    from moorlog.tlog.proof import Proof, head_from_saved
    from moorlog.tlog.tiles import Tile, join_bundle, split_bundle
    from moorlog.verify import trust as trust_file
    from moorlog.verify.attestation.inputs import read_collateral, read_quote, read_test_root
    from moorlog.verify.attestation.pins import EnclavePin
    from moorlog.verify.attestation.quotes import check_quote
    from moorlog.verify.auditor_statement import AuditorStatement
    from moorlog.verify.cases.narrowing import narrow
    from moorlog.verify.credential import envelopes, issue
    from moorlog.verify.fraud import Fraud, compare, exposed_by
    from moorlog.verify.histories.file import HistoryFile
    from moorlog.verify.time.timestamp import load_roots, not_after
    from moorlog.verify.time.typed_time import posix_time
    from moorlog.witness.client import AddCheckpointRequest
    from moorlog.witness.collect.posted import verify_posted
    from moorlog.witness.collect.rates import load_rates, parse_rate
    from moorlog.witness.politeness import retry_after
    from moorlog.witness.service.log_list import parse_log_list

from tests import dishonest, formats, plain
from tests.certificates import certify
from tests.dishonest import ALICE, BOB, LOG, OWNER, WITNESS, Operator, draft
from tests.enclave_stand_in import TDX_PIN, Vendor
from tests.runtime.aep.samples import json_lines, record
from tests.server.http import fuzzing
from tests.support import ORIGIN
from tests.vectors import cases, content, quotes, verdicts

MEMORY_MIB = 1024
# libFuzzer ends the process itself, so this stays behind, with the inputs that it has found.
SCRATCH = tempfile.mkdtemp(prefix="moorlog-fuzz-")
NOW = int(time.time())
POLICY = Policy(dishonest.POLICY)
KEYS = {signer.key.name: signer for signer in (OWNER, ALICE, BOB)}
HONEST = [HistoryFile.parse(case.file) for case in dishonest.cases(NOW).values() if case.error is None]
LEAVES = sorted({leaf for file in HONEST for _, leaf in file.entries})
TEXTS = [Entry.parse(leaf).text for leaf in LEAVES]

_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\b[0-9][0-9.e+]*\b|true|false|null')
_ODD_VALUES = [
    *b'0 -1 1.5 1e400 1e300 9007199254740992 9223372036854775807 NaN null true [] {} [[]] {"":0} ""'.split(),
    *rb'"\u0000" "\ud800" "a\nb" "checkpoint::1" "0001-01-01T00:00:00+23:59" "9999-12-31T23:59:60Z"'.split(),
    *(b"9" * 400, b"9" * 5000, b'"%s"' % (b"x" * 600), b'"checkpoint:a:%s"' % (b"9" * 5000), b"[" * 2000 + b"]" * 2000),
]


class Way(NamedTuple):
    """One way into a parser, and valid inputs for it."""

    seeds: list[bytes]
    run: Callable[[bytes], object]


def signed(text: bytes, signer: PrivateKey) -> bytes:
    return join_note(text, [Signature(signer.key.name, signer.key.id, signer.sign(text))])


def signed_entry(text: bytes) -> bytes:
    writer = re.search(rb'"writer":"(\w+)"', text)
    return signed(text, KEYS.get(writer[1].decode(), ALICE)) if writer else text


def cosigned(text: bytes) -> bytes:
    note = signed(text, LOG)
    return note + bytes(parse_head(note)[0].sign(WITNESS, NOW))


def receipt_of(text: bytes) -> bytes:
    leaf = signed_entry(text)
    leaves = (leaf,) if text.startswith(b"moorlog/genesis/") else (b"another entry", leaf)
    hashes = [leaf_hash(it) for it in leaves]
    state = TreeState(ORIGIN, len(leaves), Frontier(0, []).extend(hashes)[0].root)
    return bytes(Proof(leaf, len(leaves) - 1, hashes[:-1], cosigned(state.text)))


def check(file: bytes) -> None:
    """With no demands, and then with all of them."""
    moorlog.verify(file, POLICY)
    with suppress(MoorlogError):
        moorlog.verify(file, POLICY, signer=[ALICE.key, BOB.key], owner=OWNER.key, state=b"a 3", max_age=1e6)


def grown(count: int, run: str = "a") -> Operator:
    log, entry = Operator(NOW), None
    for _ in range(count):
        log.add(entry := draft(run, entry))
    return log


def note() -> Iterator[Way]:
    def round_trip(data: bytes) -> None:
        assert join_note(*split_note(data)) == data

    yield Way([grown(1).head(), signed("é\n\nmore\n".encode(), ALICE)], round_trip)


def head() -> Iterator[Way]:
    quantum = PrivateKey("quantum", bytes(32), Algorithm.ML_DSA_44)
    trusted = Policy(f"witness quantum {quantum.key}\n{POLICY.text}")
    notes = [grown(1).head([WITNESS, quantum]), grown(2).head(extensions=("more",))]

    def believe(data: bytes) -> None:
        found = Head(data, trusted)
        assert join_note(found.state.text, found.signatures) == data
        assert Head(head_from_saved(found.signed_note), trusted).state == found.state
        found.witnessed(60)

    yield Way(notes, believe)
    yield Way([split_note(it)[0] for it in notes], lambda text: believe(cosigned(text)))
    yield Way([notes[1].decode().encode("utf-16")], lambda data: Head(head_from_saved(data), trusted))


def log_list() -> Iterator[Way]:
    text = f"# A list.\nlogs/v0\n\nvkey {LOG.key}\norigin a b\nqpd 24\ncontact c\nvkey {BOB.key}\nqpd 1\ncontact d\n"
    yield Way([text.encode(), text.encode("utf-16")], parse_log_list)


def policy() -> Iterator[Way]:
    def read(data: bytes) -> None:
        found = Policy(decode_saved(data, "surrogateescape"))
        assert Policy(found.public_text()).quorum_met(()) == found.quorum_met(())
        assert found.quorum_met(found.witnesses)

    groups = "# é\ngroup one any witness\ngroup two 2 one auditor\nquorum two"
    texts = [POLICY.text, POLICY.text.replace("\n", " https://example.com\n", 1).replace("quorum witness", groups)]
    yield Way([text.encode(encoding) for text in texts for encoding in ("utf-8", "utf-16")], read)


def entry() -> Iterator[Way]:
    yield Way(LEAVES, Entry.parse)
    yield Way(TEXTS, lambda text: Entry.parse(signed_entry(text)))


def bundle() -> Iterator[Way]:
    def read(data: bytes) -> None:
        leaves = split_bundle(data)
        assert join_bundle(leaves) == data
        for leaf in leaves:
            Entry.parse(leaf)

    yield Way([join_bundle(grown(2).leaves), join_bundle([b""] * 256)], read)
    yield Way([b"tile/0/x001/234", b"tile/entries/005.p/17"], lambda path: Tile.parse(path.decode("latin-1")))


def receipt() -> Iterator[Way]:
    log = grown(3)
    hashes = plain.TreeHashes(log.leaves)
    yield Way([bytes(Proof(log.leaves[5], 5, Frontier.read(hashes, 6).prove_inclusion(hashes, 5), log.head()))], check)
    yield Way(TEXTS, lambda text: check(receipt_of(text)))


def history() -> Iterator[Way]:
    def recipe(file: HistoryFile) -> bytes:
        entries = [Entry.parse(leaf) for _, leaf in file.entries[:-1]]
        return b"\0".join([file.scope.encode(), file.run.encode(), *(it.id.encode() + it.text for it in entries)])

    def build(data: bytes) -> None:
        """Each entry comes after the id that it had, so that those which name it can be linked to it again."""
        scope, run, *parts = data.split(b"\0") if data.count(b"\0") > 1 else [b"", b"", b""]
        log, ids = Operator(NOW, writers=()), dict[bytes, bytes]()
        log.entries.clear()
        for part in parts:
            text = re.sub(rb"[0-9a-f]{64}", lambda old: ids.get(old[0], old[0]), part[64:])
            ids[part[:64]] = sha256(text).hexdigest().encode()
            log.add(Entry.parse(signed_entry(text)))
        file = log.history(run.decode("latin-1"), ancestry=range(log.seal()), scope=scope.decode("latin-1"))
        plain.tree_root.cache_clear()
        check(file)

    yield Way(list(map(bytes, HONEST)), check)
    yield Way(list(map(recipe, HONEST)), build)


def quote() -> Iterator[Way]:
    """dcap-qvl is not instrumented, so this looks blindly for input that ends the process or raises another error."""
    vendor = Vendor()
    honest = vendor.quote(bytes(64))
    collateral = read_collateral(vendor.collateral(NOW))
    root = read_test_root(vendor.root)
    yield Way([honest, honest.hex().encode()], lambda data: check_quote(read_quote(data), collateral, NOW, root))
    yield Way([collateral.data], lambda data: check_quote(honest, read_collateral(data), NOW, root))
    yield Way([TDX_PIN.encode()], lambda data: EnclavePin.parse(data.decode(errors="replace")))


def case() -> Iterator[Way]:
    tables = (*content.GROUPS.values(), *cases.GROUPS.values(), *quotes.GROUPS.values())
    files = list(dict.fromkeys(vector.file for table in tables for _, vector in table() if vector.error is None))

    def narrow_and_check(data: bytes) -> None:
        check(bytes(narrow(data, withhold=["$..iban"])))

    def declare(state: bytes) -> None:
        """The state is anchored again, so that a change to it gets past its digest."""
        text = state.decode(errors="replace")
        entry = draft("order/17/erasure", state=text, state_format="moorlog/erasure/v1")
        file = content.case([*content.STEPS, entry], erasures=[(entry, text.encode())])
        plain.tree_root.cache_clear()
        check(file)

    states = [content.declaration(step)[1] for step in content.STEPS]
    yield Way(files, check)
    yield Way(files[:2], narrow_and_check)
    yield Way(states, Erasure.parse)
    yield Way(states, declare)


def disclosures() -> Iterator[Way]:
    """An input is JSON texts with `~` between them: disclosures, and last the top object. `#N` is the Nth's digest."""

    def open_and_withhold(data: bytes) -> None:
        made: list[str] = []

        def digest_of(number: re.Match[bytes]) -> bytes:
            return content.digest(made[int(number[1]) % len(made)]).encode() if made else number[0]

        *texts, top = data.split(b"~")
        for text in texts:
            made.append(base64.urlsafe_b64encode(re.sub(rb"#(\d)", digest_of, text)).rstrip(b"=").decode())
        disclosed = Disclosed(content.KEY, re.sub(rb"#(\d)", digest_of, top), tuple(made))
        opened = OpenedRecord(disclosed, disclosed.commitment)
        json.dumps(msgspec.to_builtins(opened.as_json()), allow_nan=False)
        narrowed, _ = Withholding(["$..[?@.cents > 1]"], ["$..value"], ["hat"]).apply(opened)
        try:
            OpenedRecord(narrowed, disclosed.commitment)
        except MoorlogError as error:
            raise AssertionError("withholding spoiled a record") from error

    parts = [
        b'["a","hat"]',
        b'["b",{"$bytes":"aGF0"}]',
        b'["c","items",[{"...":"#0"},{"...":"#1"}]]',
        b'["d","$$odd",[1.5,null,{"$text":"\\"x\\""}]]',
        b'["e","cents",400]',
        b'["f","value",{"_sd":["#2","#3","#4"]}]',
        b'{"backfilled":true,"events":[{"type":"state","_sd":["#5"]}]}',
    ]
    yield Way([b"~".join(parts)], open_and_withhold)


def fraud() -> Iterator[Way]:
    other = grown(4, "b")
    larger, hashes = Head(other.head(), POLICY), plain.TreeHashes(other.leaves)
    files = [bytes(compare(Head(grown(count).head(), POLICY), larger, hashes)) for count in (1, 2, 4)]

    def sign_again(data: bytes) -> bytes:
        def renewed(old: re.Match[bytes]) -> bytes:
            return json.dumps(signed(old[1].replace(rb"\n", b"\n"), LOG).decode("utf-8", "replace")).encode()

        return re.sub(rb'"([^"]*\\n)\\n\xe2[^"]*"', renewed, data)

    def read(data: bytes) -> None:
        with suppress(MoorlogError):
            check(data)
        Fraud.open(bytes(Fraud.open(data, POLICY)), POLICY)

    yield Way([*files, b"[%s]" % files[0]], read)
    yield Way(files, lambda data: read(sign_again(data)))


def request() -> Iterator[Way]:
    own, log = Head(grown(2).head(), POLICY), grown(4)
    hashes = plain.TreeHashes(log.leaves)
    body = AddCheckpointRequest(own.size, Frontier.read(hashes, 7).prove_consistency(hashes, own.size), log.head(()))

    def read(data: bytes) -> None:
        asked = AddCheckpointRequest.parse(data)
        assert bytes(asked) == data
        new = Head(asked.head, POLICY)
        exposed_by(own, new, asked.proof)
        verify_consistency(asked.old_size, own.root, new.size, new.root, asked.proof)

    def sign_again(data: bytes) -> None:
        preamble, blank, text = data.partition(b"\n\n")
        read(preamble + blank + signed(text, LOG))

    yield Way([bytes(body)], read)
    yield Way([bytes(body._replace(head=split_note(body.head)[0]))], sign_again)


def token() -> Iterator[Way]:
    view = SimpleNamespace(origin=ORIGIN, rights={"alice": Rights(ALICE.key, "READ")}.get)
    valid = make_token(ALICE, ORIGIN, 3600).encode()

    def read(data: bytes) -> None:
        check_token(data.decode("latin-1"), view)

    whole = base64.urlsafe_b64decode(valid + b"==")
    yield Way([valid], read)
    yield Way([whole], lambda data: read(base64.urlsafe_b64encode(data)))
    yield Way([split_note(whole)[0]], lambda text: read(base64.urlsafe_b64encode(signed(text, ALICE))))


def card() -> Iterator[Way]:
    cosigner = PrivateKey.generate("auditor", Algorithm.ED25519_COSIGNATURE)
    reader = PrivateKey.generate("auditor").key
    terms = Terms("auditor", cosigner.key, "log", "keys", "http://127.0.0.1:1", reader, AuditorStatement.sign(cosigner))
    cards = [Card.sign(terms, cosigner), Card.sign(Terms("writer", ALICE.key, "log", "keys"), ALICE)]

    def read(data: bytes) -> None:
        assert Card.parse(data.decode(errors="replace")).fingerprint in [each.fingerprint for each in cards]

    yield Way([str(each).encode() for each in cards], read)


def joining() -> Iterator[Way]:
    saved = Path(SCRATCH, "genesis")
    genesis = bytes(sign_genesis(ORIGIN, OWNER))

    def read_genesis(data: bytes) -> None:
        saved.write_bytes(data)
        load_genesis(saved)

    def take_witnesses(data: bytes) -> None:
        merged = with_witnesses(POLICY, Policy(data.decode(errors="replace")))
        assert merged.logs == POLICY.logs and merged.witnesses.keys() >= POLICY.witnesses.keys()

    posting = Policy(f"log {LOG.key}\nwitness w {WITNESS.key}\nquorum w\n")
    other = PrivateKey.generate("other", Algorithm.ED25519_COSIGNATURE).key
    yield Way([genesis, genesis.decode().encode("utf-16")], read_genesis)
    yield Way([f"witness x {other} http://127.0.0.1:1\ngroup g 1 x\nquorum g\n".encode()], take_witnesses)
    yield Way([cosigned(TreeState(ORIGIN, 1, bytes(32)).text)], lambda note: verify_posted(note, ORIGIN, posting))
    yield Way([b"0123-4567 89AB:cdef" * 2], lambda data: parse_fingerprint(data.decode(errors="replace")))
    yield Way(
        [b"Thu, 31 Dec 2026 04:00:00 GMT", b"60"], lambda data: retry_after({"retry-after": data.decode("latin-1")})
    )


def trust() -> Iterator[Way]:
    def read(data: bytes) -> None:
        found = moorlog.Trust(decode_saved(data))
        assert moorlog.Trust(str(found)).fingerprint == found.fingerprint
        moorlog.verify(verdicts.CLOSED, found)

    def with_its_fingerprint(data: bytes) -> None:
        text = data.decode(errors="replace")
        read(f"{text};fingerprint:{trust_file._fingerprint([text])};".encode())

    texts = [verdicts.TRUST, quotes.ENCLAVE_TRUST]
    yield Way([text.encode(encoding) for text in texts for encoding in ("utf-8", "utf-16")], read)
    yield Way([text.rpartition("fingerprint:")[0].rstrip(";\n").encode() for text in texts], with_its_fingerprint)
    yield Way([bytes(verdicts.STATEMENT)], AuditorStatement.parse)


def events() -> Iterator[Way]:
    """What a record is made from. Whatever is accepted must open again."""
    saved = Path(SCRATCH, "record")

    def commit_and_open(given: Any) -> None:
        disclosed = Record.from_json(events_to_json(given)).disclose()
        try:
            OpenedRecord(disclosed, disclosed.commitment)
        except MoorlogError as error:
            raise AssertionError("a record was accepted, and does not open") from error

    def read_saved(data: bytes) -> None:
        saved.write_bytes(data)
        record = read_record(saved)
        commit_and_open(record.get("events") if isinstance(record, dict) else record)

    def read_tool_result(data: bytes) -> None:
        commit_and_open([{"type": "tool_result", "response": parse_json(data.decode(errors="replace"))}])

    seed = b'{"events": [{"type": "state", "value": {"cents": 4.10, "$a": [1, null, "b"], "_sd": {"...": true}}}]}'
    yield Way([seed, seed.decode().encode("utf-16")], read_saved)
    yield Way([seed], read_tool_result)


def record_store() -> Iterator[Way]:
    def read(data: bytes) -> None:
        list(lines.decode(data))

    written = [
        lines.encode_header(lines.RunName(ORIGIN, "a")),
        lines.encode(lines.StepLine.of("sha256:00", bytes(16), Record.from_json([{"type": "state"}]))),
        lines.encode(lines.Tombstone(msgspec.Raw(b"{}"))),
    ]
    yield Way([b"".join(written)], read)
    yield Way([line[9:] for line in written], lambda line: read(b"%08x%s" % (crc32(line), line)))


def kept_heads() -> Iterator[Way]:
    page = {"heads": [grown(1).head().decode()], "next": 5}
    yield Way([json.dumps(page).encode()], lambda data: parse_page(data, 1))


def rates() -> Iterator[Way]:
    directory = Directory(Path(SCRATCH))

    def read(data: bytes) -> None:
        directory.witness_rates.write_bytes(data)
        load_rates(directory)

    yield Way([b'{"w": 288, "x": 0}', '{"w": 1}'.encode("utf-16")], read)


def typed() -> Iterator[Way]:
    """What people type as the values of flags, which may hold bytes that are not UTF-8."""

    def way(parse: Callable[[str], object], *seeds: str) -> Way:
        return Way([seed.encode() for seed in seeds], lambda data: parse(data.decode(errors="surrogateescape")))

    record = Record.from_json([{"type": "state", "value": {"iban": "DE00", "items": [1, {"cents": 2}]}}]).disclose()
    opened = OpenedRecord(record, record.commitment)
    paths = ["$..iban", "$..[?@.cents > 1 && length(@) == 1]", "$..items[0:2:1]", "$..[?match(@, 'D[A-Z]0{2}')]"]
    yield way(posix_time, "2026-03-01", "1 March 2026 2:30 pm Europe/Berlin", "2026-03-01T14:30:00+01:00", "1772375400")
    yield way(lambda path: Withholding([path], [path]).apply(opened), *paths)
    yield way(lambda text: Withholding(texts=[text]).apply(opened), "DE00")
    yield way(lambda name: keyed_name(name, bytes(16)), "order/17@a")
    yield way(Site.parse, "example.com:8443")
    yield way(parse_rate, "288/d", "unlimited")
    yield way(lambda text: RateLimits.parse(text.split()), "100 importer=0.5")


def key_reference() -> Iterator[Way]:
    """Reading a reference asks no token and no Vault."""

    def read(data: bytes) -> None:
        parse_reference(data.decode(errors="replace"))

    def round_trip(kind: type[Pkcs11Uri | VaultUri], scheme: str, data: bytes) -> None:
        shown = str(kind.parse(scheme + data.decode(errors="replace")))
        assert str(kind.parse(shown)) == shown

    in_token = b"token=t;object=k;id=%01?module-path=/m.so&pin-source=file:/pin"
    in_vault = b"transit/k?version=1&token-file=/token"
    start = f"{REFERENCE_START}{ALICE.key}\n".encode()
    yield Way([start + b"pkcs11:" + in_token, start + b"vault:" + in_vault], read)
    yield Way([in_token, b"object=k?pin-value=1234"], partial(round_trip, Pkcs11Uri, "pkcs11:"))
    yield Way([in_vault], partial(round_trip, VaultUri, "vault:"))


def credential() -> Iterator[Way]:
    jwt, cose = (issue(receipt_of(draft("a").text), POLICY, ALICE, envelope) for envelope in ("jwt", "cose"))
    header, _, rest = jwt.partition(b".")
    yield Way([jwt, cose], check)
    yield Way([envelopes.open_jwt(jwt)[0]], lambda payload: check(envelopes.seal_jwt(payload, ALICE)))
    yield Way([envelopes.open_cose(cose)[0]], lambda payload: check(envelopes.seal_cose(payload, ALICE)))
    yield Way(
        [base64.urlsafe_b64decode(header + b"==")],
        lambda data: check(base64.urlsafe_b64encode(data).rstrip(b"=") + b"." + rest),
    )


def records() -> Iterator[Way]:
    """It plans each import and writes none, so that one input's outcome does not depend on another's."""
    moorlog.init(path := Path(SCRATCH, "log"), ORIGIN)
    log = moorlog.connect(path)
    import_records(log, json_lines(record("a", 1)))
    when = {"created_at": "2025-01-23T02:40:00.5+01:00"}
    short = record("c", 1, schema_version=..., created_at_ms=..., fork_of={"checkpoint_id": "checkpoint:a:1"}, **when)
    fork = {"fork_id": "f", "source_checkpoint_id": "checkpoint:a:1", "fork_reason": "retry", "target_branch": "c"}
    value = base64.b64encode(ALICE.sign(canonical_json(record("a", 2)))).decode()
    signature = {"alg": "ed25519", "key_id": "k", "sig": value}
    forked = [record("a", 1), record("a", 2, signature=signature), record("b", 1, fork_of="checkpoint:a:2")]
    seeds = [json_lines(*forked), json.dumps([short, fork | when]).encode()]

    def plan(data: bytes) -> None:
        # Of our errors, any other kind would be blaming the store for the file.
        try:
            list(ImportPlan(log, RecordFile(data, "the input")).build())
        except MoorlogError as error:
            assert isinstance(error, InputError), error

    yield Way(seeds, plan)
    yield Way(seeds[:1], lambda data: RecordFile(data, "the input", ALICE.key))


def http() -> Iterator[Way]:
    """The HTTP layer beside another parser, and then with a log's routes behind it."""
    loop = asyncio.new_event_loop()
    yield Way(fuzzing.SEEDS, lambda data: fuzzing.check_framing(loop, data))

    moorlog.init(path := Path(SCRATCH, "log"), ORIGIN)
    with moorlog.connect(path) as log:
        log.run("1").checkpoint(b"")
    service = Service(path)
    service.stop_waiting()
    routes = log_app(service)[0].routes
    yield Way(fuzzing.seeds_for(routes), lambda data: fuzzing.converse(loop, routes, data, 4096))


def timestamp() -> Iterator[Way]:
    """The libraries are not instrumented, so this looks blindly, as `quote` does."""
    entry = Entry.parse(LEAVES[0])
    root = certify(Path(SCRATCH), "root")
    signer = certify(Path(SCRATCH), "tsa.test", root, purpose=x509.ExtendedKeyUsageOID.TIME_STAMPING)
    certificate = cms.Certificate.load(signer.certificate.public_bytes(Encoding.DER))
    sha256_name = {"algorithm": "sha256"}

    def response(content: bytes) -> bytes:
        attributes = cms.CMSAttributes(
            [
                {"type": "content_type", "values": ["tst_info"]},
                {"type": "message_digest", "values": [sha256(content).digest()]},
            ]
        )
        signer_id = {"issuer": certificate.issuer, "serial_number": certificate.serial_number}
        signer_info = {
            "version": "v1",
            "sid": {"issuer_and_serial_number": signer_id},
            "digest_algorithm": sha256_name,
            "signed_attrs": attributes,
            "signature_algorithm": {"algorithm": "sha256_ecdsa"},
            "signature": signer.key.sign(attributes.dump(), ec.ECDSA(SHA256())),
        }
        signed_data = {
            "version": "v3",
            "digest_algorithms": [sha256_name],
            "encap_content_info": {"content_type": "tst_info", "content": cms.ParsableOctetString(content)},
            "certificates": [certificate],
            "signer_infos": [signer_info],
        }
        token = {"content_type": "signed_data", "content": signed_data}
        return tsp.TimeStampResp({"status": {"status": "granted"}, "time_stamp_token": token}).dump()

    def read(data: bytes) -> object:
        return not_after(entry, data, [root.certificate], NOW)

    def read_altered(data: bytes) -> None:
        assert read(data) == read(honest)

    def sign_again(data: bytes) -> None:
        try:
            token = response(data)
        except (ValueError, TypeError):
            return  # asn1crypto wraps only what it can parse.
        read(token)

    stated = {
        "version": "v1",
        "policy": "1.2.3.4",
        "message_imprint": {"hash_algorithm": sha256_name, "hashed_message": sha256(entry.text).digest()},
        "serial_number": 1,
        "gen_time": datetime.fromtimestamp(NOW, UTC),
        "accuracy": {"seconds": 1, "millis": 500},
    }
    content = tsp.TSTInfo(stated).dump()
    honest = response(content)
    roots = [root.certificate.public_bytes(encoding) for encoding in (Encoding.PEM, Encoding.DER)]
    yield Way([honest], read_altered)
    yield Way([content], sign_again)
    yield Way(roots, lambda data: not_after(entry, honest, load_roots(data), NOW))
    yield Way(roots, read_test_root)


def discovery() -> Iterator[Way]:
    """What a domain publishes. A stand-in answers for its DNS and its web server, so nothing is sent."""
    site = Site("example.com")
    description = Description.of(POLICY, ORIGIN, site.url)
    honest = {
        DESCRIPTION_PATH: msgspec.json.encode(description),
        DID_PATH: msgspec.json.encode(description.did_document(site)),
        "v1/head": grown(1).head(),
        "TXT": description.record.encode(),
    }

    def discover_with(part: str, data: bytes) -> None:
        published = honest | {part: data}

        def answer(request: httpx.Request) -> httpx.Response:
            return httpx.Response(200, stream=httpx.ByteStream(published.get(request.url.path[1:], b"")))

        resolver = SimpleNamespace(
            https=lambda: Http(site.url, transport=httpx.MockTransport(answer)),
            txt_records=lambda: [published["TXT"].decode(errors="replace")],
        )
        with mock.patch.object(discovering, "SiteResolver", return_value=resolver):
            found = discovering.discover(site.domain)
        assert Policy(found.policy).public_text() == POLICY.public_text()

    for part, data in honest.items():
        yield Way([data], partial(discover_with, part))


def proxy() -> Iterator[Way]:
    """Choosing a proxy connects to nothing."""

    def choose(data: bytes) -> None:
        address, _, exemptions = data.decode(errors="surrogateescape").partition(" ")
        with mock.patch("urllib.request.getproxies", return_value={"all": address, "no": exemptions}):
            for url in ("https://log.example.com", "http://[::1]:8080"):
                proxy_for(httpx.URL(url))

    yield Way([b"socks5://a:b@proxy.example.com:1080 .example.org,10.0.0.0/8,http://[::1]:80/"], choose)


def bucket_head() -> Iterator[Way]:
    log = grown(2)
    folder: Any = Folder(Path(SCRATCH))

    def read(data: bytes) -> None:
        found = BucketHead.read(folder, File(data, "1"))
        found.copy(folder, POLICY)
        found.full_bundles()
        assert found.trimmed().size == found.size

    yield Way([msgspec.msgpack.encode(BucketHead(1, "writer", 1, False, [log.head()], 0, log.leaves))], read)


def pages() -> Iterator[Way]:
    """Our own reading of LMDB's pages. An input is edits to a sound file: two bytes of offset, and the new byte."""
    path = Path(SCRATCH, "store")
    with closing(Database.open(path, ["rows"], create=True, durable=False)) as database, database.write() as txn:
        for number in range(100):
            txn.put(b"%d" % number, bytes(number), db=database.tables["rows"])
    file = path / "data.mdb"
    sound = file.read_bytes()

    def read(edits: bytes) -> None:
        damaged = bytearray(sound)
        for start in range(0, len(edits) - 2, 3):
            damaged[int.from_bytes(edits[start : start + 2]) % len(sound)] = edits[start + 2]
        file.write_bytes(damaged)
        has_impossible_numbers(file)
        can_renumber(file)
        if not structural_problems(file):
            check_rows(path)

    yield Way([b"", *(offset.to_bytes(2) + b"\xff" for offset in range(12, len(sound), 4096))], read)


def state_format() -> Iterator[Way]:
    yield Way([formats.as_bytes(formats.ENVELOPE)], FORMATS[ENVELOPE_FORMAT].read)
    yield Way([formats.as_bytes(formats.CONTROL)], FORMATS[FLOW_FORMAT].read)
    yield Way([formats.as_bytes(formats.SUMMARY)], FORMATS[SUMMARY_FORMAT].read)


def file_kind() -> Iterator[Way]:
    yield Way([f"# A comment.\n{POLICY.text}".encode(), verdicts.TRUST.encode("utf-16"), verdicts.CLOSED], looks_like)


def wasm() -> Iterator[Way]:
    """No module's own code is run, since it might never end."""
    with atheris.instrument_imports(include=["moorlog"]):
        from moorlog.runtime.wasm import Program
    import wasmtime

    engine = wasmtime.Engine()
    text = b"""(module
      (memory 0 1) (table 2 funcref) (global (mut i64) (i64.const 1)) (global (mut v128) (v128.const i64x2 0 0))
      (data "a") (elem (i32.const 0) $f) (elem func $f)
      (func $f (export "f") (data.drop 0) (elem.drop 1) (table.set (i32.const 1) (ref.func $f))))"""
    program = Program(text, engine=engine)
    yield Way([bytes(wasmtime.wat2wasm(text)), text], lambda data: Program(data, engine=engine))
    yield Way([program.start().snapshot()], lambda data: program._from_snapshot(data, {}).snapshot())


def span() -> Iterator[Way]:
    """The recorder would call a span unreadable if its reader failed, and lose the rest of what it says."""
    with atheris.instrument_imports(include=["moorlog"]):
        from moorlog.runtime.otel.spans import Operation, read_span
    from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits

    def read(data: bytes) -> None:
        text = data.decode(errors="replace")
        names = ("input.messages", "system_instructions", "tool.call.arguments", "tool.call.result")
        attributes = {f"gen_ai.{name}": text for name in names}
        made = ReadableSpan("chat", attributes=attributes, events=[Event("gen_ai.choice", {"message": text})])
        for operation in (Operation.MODEL, Operation.TOOL):
            found = read_span(made, operation, SpanLimits())
            Record.from_json(events_to_json([*found.instructions, *found.inputs, *found.outputs], lenient=True))

    parts = [
        {"type": "text", "content": "hello"},
        {"type": "tool_call", "id": "1", "name": "pay", "arguments": '{"cents": 4.10}'},
        {"toolResult": {"toolUseId": "1", "content": [{"text": "[1]"}]}},
        {"type": "function_approval_request", "function_call": {"arguments": "{}"}},
    ]
    yield Way([json.dumps(each).encode() for each in ([{"role": "user", "parts": parts}], parts)], read)


def stored_value() -> Iterator[Way]:
    """A value in a LangGraph store, which is digested before it is known to be unaltered."""
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    with atheris.instrument_imports(include=["moorlog"]):
        from moorlog.runtime.langgraph.checkpoints import value_digest

    serializer = JsonPlusSerializer()
    trees = value_digest._TreeSerializer(serializer)
    _, seed = serializer.dumps_typed({"messages": [AIMessage("hello")], 1: {2.5, b"a"}, "at": datetime.now(UTC)})
    yield Way([seed], lambda data: value_digest.digest_tree(trees.loads_typed(("msgpack", data))))


def recorded_value() -> Iterator[Way]:
    """A value in a LangGraph store, as a backfill records it. The recorder notes any error as a gap, and goes on."""
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.serde.jsonplus import EXT_NUMPY_ARRAY, JsonPlusSerializer

    with atheris.instrument_imports(include=["moorlog"]):
        from moorlog.runtime.langgraph.recording import packed

    def record_value(data: bytes) -> None:
        try:
            value = packed.unpack(data)
        except Exception:  # Here only a crash, a hang or too much memory is a fault.
            return
        Record.from_json(events_to_json([{"type": "state", "value": value}], lenient=True)).disclose()

    values = [AIMessage("hello"), {1: {2.5, b"a"}}, datetime.now(UTC), Decimal("4.00"), UUID(int=1), Path("a/b")]
    seeds = [JsonPlusSerializer().dumps_typed([value])[1] for value in values]
    array = msgspec.msgpack.encode(["<i2", [2, 2], "C", bytes(8)])
    seeds.append(msgspec.msgpack.encode(msgspec.msgpack.Ext(EXT_NUMPY_ARRAY, array)))
    seeds.append(packed.pack([10**30, "\ud800", object()], None))
    yield Way(seeds, record_value)


def front_end() -> Iterator[Way]:
    """A client's entry as a front end passes it to the sequencer, which must get just what was parsed."""
    decode = msgspec.msgpack.Decoder(messages.FromFrontEnd).decode

    def cross(leaf: bytes) -> None:
        sent = parse_leaf(leaf)
        frame = msgspec.msgpack.encode(messages.Small(0, len(leaf), messages.pack_items([sent])))
        (arrived,) = messages.unpack_items(decode(frame).items)
        if isinstance(sent, Entry):
            assert isinstance(arrived, Entry)
            assert repr(msgspec.structs.astuple(arrived)) == repr(msgspec.structs.astuple(sent))
        else:
            assert isinstance(arrived, MoorlogError)
            assert arrived.code == sent.code

    yield Way(LEAVES, cross)
    yield Way(TEXTS, lambda text: cross(signed_entry(text)))


def mutate(data: bytes, limit: int, seed: int) -> bytes:
    """Half the time, swap a JSON value or a number for an odd one, or for another of the input's."""
    chance, values = random.Random(seed), list(_VALUE.finditer(data, 1))
    if not values or chance.random() < 0.5:
        return atheris.Mutate(data, limit)
    old, new = chance.choice(values), chance.choice([chance.choice(_ODD_VALUES), chance.choice(values)[0]])
    return (data[: old.start()] + new + data[old.end() :])[:limit]


def main() -> None:
    each = (
        note,
        head,
        policy,
        log_list,
        joining,
        trust,
        events,
        record_store,
        kept_heads,
        rates,
        typed,
        key_reference,
        entry,
        bundle,
        receipt,
        history,
        case,
        quote,
        fraud,
        request,
        token,
        credential,
        http,
        timestamp,
        discovery,
        proxy,
        bucket_head,
        pages,
        state_format,
        file_kind,
        wasm,
        span,
        stored_value,
        recorded_value,
        front_end,
    )
    targets = {target.__name__: target for target in each} | {"card": card, "import": records, "record": disclosures}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(f"{__doc__}\nThe targets: {', '.join(targets)}")
    ways, corpus = list(targets[sys.argv[1]]()), Path(SCRATCH, "corpus")
    corpus.mkdir()
    for number, way in enumerate(ways):
        way.run(way.seeds[0])  # If even this were refused, little would be reached.
        for at, seed in enumerate(way.seeds):
            (corpus / f"{number}-{at}").write_bytes(bytes([number]) + seed)

    def run(data: bytes) -> None:
        with suppress(MoorlogError):
            ways[int.from_bytes(data[:1]) % len(ways)].run(data[1:])

    # Unlike a limit on address space, this one leaves LMDB its map.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MIB << 20,) * 2)
    flags = [f"-rss_limit_mb={MEMORY_MIB}", "-timeout=10", "-max_len=16384", "-len_control=0", *sys.argv[2:]]
    inputs = [str(corpus)] if all(flag.startswith("-") for flag in flags) else []
    atheris.Setup([sys.argv[0], *flags, *inputs], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
