"""One quote at a time: Intel's real ones, the pins of a trust file, and the request to Linux."""

import json
import random
from base64 import b64encode, encodebytes
from hashlib import sha512
from pathlib import Path

import pytest

import moorlog
from moorlog.runtime.enclave import tsm
from moorlog.verify.attestation.binding import quote_digest, report_data
from moorlog.verify.attestation.collateral import Collateral
from moorlog.verify.attestation.inputs import read_collateral, read_quote
from moorlog.verify.attestation.quotes import _may_be_platforms, check_quote
from tests.enclave_stand_in import DAY, SGX_PIN, TDX_PIN, Vendor
from tests.support import shared

# A time at which the collateral of `tdx_quote` and `sgx_quote` is valid.
JULY_2025 = 1752490571


def real(name):
    return [shared(f"vectors/dcap/{name}"), "--collateral", shared(f"vectors/dcap/{name}_collateral.json")]


def test_real_quotes_chain_to_intels_root(command):
    tdx = json.loads(command("attestation", *real("tdx_quote"), "--at", JULY_2025, "--json").stdout)
    assert (tdx["platform"], tdx["status"], tdx["test_root"]) == ("tdx", "UpToDate", False)
    assert tdx["measurements"]["mr_td"] == real("tdx_quote")[0].read_bytes()[184:232].hex()

    sgx = command("attestation", *real("sgx_quote"), "--at", "2025-07-14 12:00 UTC")
    assert "INTEL-SA-00615" in sgx.stdout and b"Hello, world!".hex() in sgx.stdout
    assert "--tcb-status ConfigurationAndSWHardeningNeeded" in sgx.stderr


def test_real_quotes_that_do_not_hold(command, tmp_path):
    assert "TCB level" in command("attestation", *real("tdx_quote_outdated"), "--at", 1771498731, code=1).stderr
    assert "expired" in command("attestation", *real("tdx_quote"), "--at", JULY_2025 + 30 * DAY, code=1).stderr
    command("attestation", *real("tdx_quote"), "--at", JULY_2025 - 40 * DAY, code=1)
    command("attestation", real("sgx_quote")[0], *real("tdx_quote")[1:], "--at", JULY_2025, code=1)
    (tmp_path / "root").write_bytes(Vendor().root)
    command("attestation", *real("tdx_quote"), "--at", JULY_2025, "--test-root", tmp_path / "root", code=1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "signed_bytes"), [("tdx_quote", 632), ("sgx_quote", 432)])
def test_a_changed_real_quote_fails_or_says_the_same(name, signed_bytes):
    quote = real(name)[0].read_bytes()
    collateral = read_collateral(real(name)[2])
    honest = check_quote(quote, collateral, JULY_2025)
    chance = random.Random(1)
    for at in [*range(signed_bytes), *chance.sample(range(signed_bytes, len(quote)), 200)]:
        flipped = quote[:at] + bytes([quote[at] ^ 1 << chance.randrange(8)]) + quote[at + 1 :]
        try:
            checked = check_quote(flipped, collateral, JULY_2025)
        except moorlog.VerificationError:
            continue
        except moorlog.Unsupported:
            assert at == 0  # The version.
            continue
        assert at >= signed_bytes and (checked.status, checked.measurements) == (honest.status, honest.measurements)
    for length in range(0, 1500, 7):
        with pytest.raises(moorlog.VerificationError):
            check_quote(quote[:length], collateral, JULY_2025)


def test_files_as_people_save_them():
    vendor = Vendor()
    quote = vendor.quote(bytes(64))
    for saved in (quote, f"0x{quote.hex()}\r\n".encode("utf-16"), b64encode(quote), encodebytes(quote)):
        assert read_quote(saved) == quote
    collateral = vendor.collateral(JULY_2025)
    pretty = json.dumps(json.loads(collateral), indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert read_collateral(pretty.encode(encoding)) == read_collateral(collateral)


@pytest.mark.parametrize("revocation_list", ["", "zz", "3000"])
def test_collateral_with_a_malformed_revocation_list(revocation_list):
    fields = json.loads(Vendor().collateral(JULY_2025)) | {"pck_crl": revocation_list}
    with pytest.raises(moorlog.InputError, match="revocation list"):
        read_collateral(json.dumps(fields).encode())


def test_a_signer_that_cannot_be_read_is_not_taken_for_intels():
    chains = json.loads(Vendor().collateral(JULY_2025))
    assert not _may_be_platforms(chains["tcb_info_issuer_chain"])
    assert _may_be_platforms("-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n")


def test_the_report_data_is_as_documented(writer):
    text = f"moorlog/attestation/v1\nexample.com/log\n{writer.key}\nsha256:00\n"
    assert report_data("example.com/log", writer.key, "sha256:00") == sha512(text.encode()).digest()


@pytest.mark.parametrize(
    "pins",
    [
        {"enclaves": ["tdx"]},
        {"enclaves": [TDX_PIN.partition(",rt_mr2")[0]]},
        {"enclaves": ["sgx,mr_signer=" + "00" * 32]},
        {"enclaves": [SGX_PIN[:-1]]},
        {"enclaves": [f"{SGX_PIN},mr_enclave={'00' * 32}"]},
        {"enclaves": [f"{SGX_PIN},mr_td={'00' * 48}"]},
        {"enclaves": ["sev,measurement=00"]},
        {"enclaves": [SGX_PIN], "tcb_statuses": ["Revoked"]},
        {"enclaves": [SGX_PIN], "enclave_policies": ["rules.txt"]},
        {"enclaves": [SGX_PIN], "test_root": b"no certificate"},
        {"tcb_statuses": ["OutOfDate"]},
    ],
)
def test_pins_that_are_too_weak_or_malformed(policy, writer, pins):
    with pytest.raises(moorlog.InputError):
        moorlog.Trust.make(policy, owner=writer.key, **pins)


def test_the_same_pins_give_the_same_fingerprint(policy, writer):
    spellings = ([TDX_PIN, SGX_PIN], [SGX_PIN.upper(), TDX_PIN.replace(",", ",\n "), SGX_PIN], SGX_PIN, [])
    first, second, *others = (moorlog.Trust.make(policy, owner=writer.key, enclaves=pins) for pins in spellings)
    assert first.fingerprint == second.fingerprint not in [trust.fingerprint for trust in others]


def test_a_trust_file_that_is_made_again_keeps_its_pins(policy, writer):
    pins = {"enclaves": [TDX_PIN], "tcb_statuses": ["OutOfDate"], "enclave_policies": ["sha256:00"]}
    trust = moorlog.Trust.make(policy, owner=writer.key, test_root=Vendor().root, **pins)
    assert str(trust.with_policy(policy, owner=writer.key, auditors=[])) == str(trust)


def test_a_store_keeps_a_quote_past_a_torn_write(tmp_path):
    vendor = Vendor()
    quote = vendor.quote(bytes(64))
    first, second = (Collateral.parse(vendor.collateral(JULY_2025 + days * DAY)) for days in (0, 1))
    quotes = moorlog.RecordStore(tmp_path).quotes
    quotes.add(quote, first)
    (file,) = tmp_path.glob("*.quote")
    file.write_bytes(file.read_bytes() + b64encode(second.data)[:99])
    for collateral in (second, first):
        quotes.add(quote, collateral)
    assert quotes.find(quote_digest(quote)) == (quote, [first, second])
    assert quotes.find("sha256:00") is None


def test_a_later_quote_or_file_of_quotes_cannot_be_checked(tmp_path):
    vendor = Vendor()
    quote = vendor.quote(bytes(64))
    collateral = Collateral.parse(vendor.collateral(JULY_2025))
    with pytest.raises(moorlog.Unsupported, match="version 6"):
        check_quote(b"\6" + quote[1:], collateral, JULY_2025)

    quotes = moorlog.RecordStore(tmp_path).quotes
    quotes.add(quote, collateral)
    (file,) = tmp_path.glob("*.quote")
    later = file.read_bytes().replace(b"moorlog/quote-store/v1", b"moorlog/quote-store/v2")
    file.write_bytes(later)
    with pytest.raises(moorlog.Unsupported):
        quotes.find(quote_digest(quote))
    with pytest.raises(moorlog.Unsupported):
        quotes.add(quote, collateral)
    assert file.read_bytes() == later


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """A folder that stands in for configfs-tsm: a new request comes with its files, which go with it."""
    files = {"provider": b"tdx_guest\n", "outblob": b"the quote"}
    make_folder, remove_folder = tsm.tempfile.mkdtemp, Path.rmdir

    def make(**arguments):
        folder = Path(make_folder(**arguments))
        for name, data in files.items():
            (folder / name).write_bytes(data)
        return folder

    def remove(folder):
        for file in folder.iterdir():
            files[file.name] = file.read_bytes()
            file.unlink()
        remove_folder(folder)

    monkeypatch.setattr(tsm, "REPORTS", tmp_path)
    monkeypatch.setattr(tsm.tempfile, "mkdtemp", make)
    monkeypatch.setattr(Path, "rmdir", remove)
    return files


def test_asking_linux_for_a_quote(kernel, tmp_path, monkeypatch):
    assert tsm.tsm_quote(b"x" * 64) == b"the quote"
    assert kernel["inblob"] == b"x" * 64
    del kernel["outblob"]
    with pytest.raises(moorlog.Unavailable):
        tsm.tsm_quote(bytes(64))
    kernel["provider"] = b"sev_guest\n"
    with pytest.raises(moorlog.InputError, match="not Intel TDX"):
        tsm.tsm_quote(bytes(64))
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(tsm, "REPORTS", tmp_path / "absent")
    with pytest.raises(moorlog.InputError, match="no TDX guest"):
        tsm.tsm_quote(bytes(64))
