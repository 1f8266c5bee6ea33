"""Who can get what into the trust file, the grants and the log's policy."""

import json
from pathlib import Path

import msgspec
import pytest

import moorlog
from moorlog import InputError, NotFound, PrivateKey, Refused, VerificationError
from moorlog.parties.card import Card
from moorlog.parties.owner import OwnerDirectory, make_genesis
from moorlog.protocol.joining import WitnessList, witness_list_text
from moorlog.tlog.keys import Algorithm
from tests.served import refusal
from tests.support import ORIGIN
from tests.witness.world import reserved_url


def cosigner(name):
    return PrivateKey.generate(name, Algorithm.ED25519_COSIGNATURE)


def serve_another(parties, genesis):
    moorlog.init("another", genesis=genesis)
    parties.site.serve(Path("another").absolute())


def signed_list(parties, policy, signer=None, origin=ORIGIN):
    signer = signer or PrivateKey.load(parties.owner.key)
    nonce = parties.site.http.get("/v1/join").json()["nonce"]
    signature = signer.sign(witness_list_text(origin, nonce, policy))
    return msgspec.json.encode(WitnessList(signer.key.name, nonce, policy, signature))


def post_list(parties, body):
    return parties.site.http.post("/v1/witnesses", content=body)


def test_the_operator_has_only_the_logs_key(parties):
    assert sorted(path.name for path in Path("operator/keys").iterdir()) == ["log.key", "log.pub", "owner.pub"]
    assert parties.site.size() == 1


def test_genesis_can_be_run_again_but_makes_no_other_log(tmp_path):
    home = OwnerDirectory(tmp_path / "owner")
    genesis = make_genesis(home, ORIGIN)
    key_before = home.key.read_bytes()
    assert make_genesis(home, ORIGIN).id == genesis.id
    for origin, key in [("example.com/other", None), (ORIGIN, PrivateKey.generate("owner"))]:
        with pytest.raises(InputError):
            make_genesis(home, origin, key)
    assert (home.key.read_bytes(), home.genesis.read_bytes()) == (key_before, bytes(genesis))


@pytest.mark.parametrize("own_file", ["policy", "keys/names.secret", "keys/writer.key"])
def test_a_card_is_not_written_over_what_joining_made(parties, command, own_file):
    out = Path("agent", own_file)
    where = ("--log", parties.site.url, "--fingerprint", parties.fingerprint)
    command("join", "agent", "--as", "writer", "--name", "agent", *where, "--out", str(out), code=2)
    assert not out.read_bytes().startswith(b"moorlog/card/")


def test_no_partys_directory_is_taken_for_a_damaged_log(parties, command):
    parties.add(parties.join("writer", "agent"))
    for directory in ("owner", "agent"):
        for arguments in (["runs", "--log"], ["check"], ["doctor"]):
            assert json.loads(command(*arguments, directory, "--json", code=2).stdout)["code"] == "not_a_log"


def test_a_genesis_entry_as_people_save_it(tmp_path):
    genesis = make_genesis(OwnerDirectory(tmp_path / "owner"), ORIGIN)
    text = bytes(genesis).decode()
    (tmp_path / "saved").write_bytes(text.strip().replace("\n", "  \r\n").encode("utf-16"))
    moorlog.init(tmp_path / "log", genesis=tmp_path / "saved")
    with moorlog.connect(tmp_path / "log") as log:
        assert log.receipt(index=0).entry_id == genesis.id

    (tmp_path / "altered").write_text(text.replace(ORIGIN, "example.com/other"), encoding="utf-8")
    for arguments in (
        {"genesis": tmp_path / "altered"},
        {"genesis": tmp_path / "owner/owner.key"},
        {"genesis": genesis, "origin": "example.com/other"},
        {"genesis": genesis, "owner_key": PrivateKey.generate("owner")},
        {},
    ):
        with pytest.raises(InputError) as caught:
            moorlog.init(tmp_path / "refused", **arguments)
        assert "PRIVATE" not in str(caught.value)
        assert not (tmp_path / "refused").exists()


def test_a_log_with_the_operators_own_owner_is_refused_by_all(parties):
    card = parties.join("writer", "early")
    serve_another(parties, make_genesis(OwnerDirectory(Path("false")), ORIGIN))
    for attempt in (lambda: parties.join("witness", "w"), lambda: parties.add(card)):
        with pytest.raises(VerificationError) as caught:
            attempt()
        assert caught.value.code == "wrong_fingerprint"
    assert not Path("w").exists() and not parties.owner.trust.exists()


def test_a_second_log_from_the_same_genesis_entry_is_noticed(parties):
    card = parties.join("witness", "w")
    trust = parties.add()
    serve_another(parties, parties.owner.genesis)
    with pytest.raises(VerificationError) as caught:
        parties.add(card)
    assert caught.value.code == "other_log_key"
    for attempt in (
        lambda: parties.join("witness", "w"),
        parties.add,
        lambda: parties.add(parties.join("writer", "x")),
    ):
        with pytest.raises(VerificationError) as caught:
            attempt()
        assert caught.value.code == "other_log_key"
    assert parties.owner.trust.read_bytes() == bytes(trust)


def test_a_rotation_is_confirmed_and_old_receipts_stay_valid(parties, command):
    parties.add(parties.join("writer", "agent"))
    parties.join("witness", "w")
    with moorlog.connect(parties.site.url, trust=parties.owner.trust, key="agent/keys/writer.key") as log:
        receipt = log.run("run").checkpoint(b"")
    (old_key,) = receipt.head.log_keys
    new_key = command("rotate", "operator").stdout.split()[1]
    parties.site.service.policy_watch.check()
    add = ("add", "owner", "--log", parties.site.url)
    join = ("join", "w", "--log", parties.site.url, "--fingerprint", parties.fingerprint, "--as=witness", "--name=w")
    for words in (add, join):
        assert new_key not in command(*words, code=1).stderr
        command(*words, "--log-vkey", PrivateKey.generate(ORIGIN).key, code=1)
        command(*words, "--log-vkey", new_key)
    assert {str(log.key) for log in moorlog.Policy.load("w/policy").logs} == {str(old_key), new_key}
    command(*add, "--remove", old_key.label, code=2)

    command("rotate", "operator", "--retire")
    assert moorlog.verify(bytes(receipt), parties.add())
    command(*add, "--remove", old_key.label)
    assert [str(log.key) for log in parties.add().policy.logs] == [new_key]


def test_nothing_of_the_operators_policy_reaches_the_trust_file(parties):
    own_log_key = f"log {PrivateKey.generate(ORIGIN).key}\n"
    own_witness = f"witness own {cosigner('own').key}\nquorum own"
    parties.edit_policy(own_log_key + parties.policy.text.replace("quorum none", own_witness))
    assert parties.policy.quorum == "own"
    trust = parties.add(parties.join("witness", "w"), parties.join("auditor", "a"), quorum=1)
    assert list(trust.policy.witnesses) == ["a", "w"]
    assert [key.name for key in trust.auditors] == ["a"]
    assert [f"{log.key}\n" for log in trust.policy.logs] == [Path("operator/keys/log.pub").read_text()]
    assert f"{trust.owner}\n" == parties.owner.public_key.read_text()
    assert not trust.policy.quorum_met(["own", "a"])
    # The log keeps its own witness, and goes by the owner's quorum.
    assert list(parties.policy.witnesses) == ["own", "a", "w"]
    assert parties.policy.quorum_met(["w"])


def test_a_witness_that_the_operator_listed_by_hand_keeps_its_line(parties):
    card = parties.join("witness", "w.example.com")
    with reserved_url() as url:
        by_hand = f"witness w1 {card.terms.key} {url}\nquorum w1"
        parties.edit_policy(parties.policy.text.replace("quorum none", by_hand))
        trust = parties.add(card, parties.join("witness", "other"))
        assert list(trust.policy.witnesses) == ["other", "w.example.com"]
        assert {name: each.url for name, each in parties.policy.witnesses.items()} == {"w1": url, "other": None}
        assert parties.policy.quorum_met(["w1", "other"])
        assert not parties.policy.quorum_met(["other"])

        body = signed_list(parties, f"witness w {card.terms.key}\nquorum w\n")
        assert post_list(parties, body).status_code == 200
        assert parties.policy.quorum == "w1"
        parties.site.clear()


@pytest.mark.parametrize(("role", "quorum"), [("witness", 1), ("auditor", 0)])
def test_a_quorum_written_by_hand_is_weakened_only_when_asked(parties, command, role, quorum):
    by_hand = f"witness own {cosigner('own').key}\nquorum own"
    parties.edit_policy(parties.policy.text.replace("quorum none", by_hand))
    Path("card").write_text(str(parties.join(role, "new")))
    add = ("add", "owner", "card", "--log", parties.site.url)
    assert json.loads(command(*add, "--json", code=2).stdout)["code"] == "weaker_quorum"
    assert parties.policy.quorum == "own" and not parties.owner.trust.exists()
    assert "replaced the log's quorum, which was own" in command(*add, "--quorum", quorum).stdout
    assert "replaced" not in command(*add).stdout


def test_a_later_edit_of_the_quorum_is_not_undone_unasked(parties):
    parties.add(*[parties.join("witness", f"w{at}") for at in range(3)])
    parties.edit_policy(parties.policy.text.replace("+witnesses 2", "+witnesses 3"))
    with pytest.raises(InputError) as caught:
        parties.add(parties.join("auditor", "a"))
    assert caught.value.code == "weaker_quorum"


def test_the_operators_key_under_a_witnesss_name_stops_the_owner(parties):
    parties.edit_policy(f"witness w {cosigner('w').key}\n{parties.policy.text}")
    with pytest.raises(InputError, match="another key for the witness 'w'"):
        parties.add(parties.join("witness", "w"))
    assert not parties.owner.trust.exists()


def test_a_card_never_takes_over_a_name(parties):
    writer = parties.join("writer", "agent")
    trust = parties.add(writer, parties.join("witness", "w"), prefix="order/")
    assert parties.add(writer).fingerprint == trust.fingerprint
    innocent = parties.join("writer", "innocent")
    for role, name in (("writer", "owner"), ("writer", "agent"), ("witness", "w"), ("auditor", "w")):
        with pytest.raises(InputError, match="new name"):
            parties.add(innocent, parties.join(role, name, f"second-{role}-{name}"))
    with moorlog.connect("operator") as log:
        assert len(list(log.grants())) == 2
        assert log.rights("agent").prefix == "order/"


def test_a_card_is_whole_or_refused(parties):
    card = parties.join("auditor", "a", url="http://127.0.0.1:1")
    Path("saved").write_bytes(str(card).replace(" ", " \r\n").encode("utf-16"))
    assert Card.load("saved").fingerprint == card.fingerprint
    words = str(card).split()
    for at in range(len(words)):
        for other in ("-", "witness", words[at][:-1] + "2", ""):
            if other != words[at]:
                with pytest.raises(InputError):
                    Card.parse(" ".join([*words[:at], other, *words[at + 1 :]]))
    signer = PrivateKey.load("a/witness.key")
    with pytest.raises(InputError, match="for another log"):
        parties.add(Card.sign(card.terms._replace(log="0000"), signer))
    with pytest.raises(InputError, match="in its own name"):
        Card.sign(card.terms._replace(reader=PrivateKey.generate("owner").key), signer)


@pytest.mark.parametrize("password", ["hunter2", "hunter2 and more"])
def test_a_password_reaches_no_card_and_no_message(parties, password):
    with pytest.raises(InputError) as caught:
        parties.join("witness", "w", url=parties.site.url.replace("//", f"//user:{password}@"))
    assert "hunter2" not in str(caught.value)
    assert not Path("w").exists()


def test_a_plain_witness_never_joins_as_an_auditor(parties):
    card = parties.join("witness", "w")
    assert parties.join("witness", "w").fingerprint == card.fingerprint
    with pytest.raises(InputError, match="for good"):
        parties.join("auditor", "w")


def test_the_quorum_is_a_majority_and_is_never_lowered_unasked(parties):
    cards = [parties.join("witness", f"w{at}") for at in range(3)]
    assert parties.add(*cards).policy.quorum_met(["w0", "w2"])
    assert not parties.policy.quorum_met(["w0"])
    parties.add(quorum=3)
    assert not parties.add(parties.join("auditor", "a")).policy.quorum_met(["w0", "w2", "a"])
    with pytest.raises(InputError):
        parties.add(quorum=4)


def test_a_lost_card_drops_nobody_unasked(parties):
    parties.add(parties.join("witness", "../w.example.org", "w"))
    (card_file,) = parties.owner.cards.iterdir()
    assert "w.example.org" in card_file.name
    card_file.unlink()
    with pytest.raises(InputError, match="--remove"):
        parties.add()
    assert not parties.add(remove=["../w.example.org"]).policy.witnesses
    assert parties.policy.quorum is None


@pytest.mark.parametrize("parties", ["private"], indirect=True)
def test_parties_that_are_gone_for_good_are_removed(parties):
    stays = parties.join("witness", "w")
    parties.add(stays, parties.join("witness", "gone"), parties.join("auditor", "a"), parties.join("writer", "agent"))
    assert not parties.policy.quorum_met(["w"])
    for cards, name in (([], "unknown"), ([], "agent"), ([stays], "w")):
        with pytest.raises(InputError, match="cannot be removed"):
            parties.add(*cards, remove=[name])
    trust = parties.add(remove=["gone", "a"])
    assert (list(trust.policy.witnesses), trust.auditors) == (["w"], ())
    assert parties.policy.quorum_met(["w"])
    assert parties.add().fingerprint == trust.fingerprint
    with moorlog.connect("operator") as log:
        assert log.rights("a") is None


def test_a_witness_takes_its_peers_from_their_cards(parties, command):
    def peers(*cards, code=0):
        for number, card in enumerate(cards):
            Path(f"{number}.card").write_text(str(card))
        command("witness", "peers", "w", *(f"{number}.card" for number in range(len(cards))), code=code)
        return {name: witness.url for name, witness in moorlog.Policy.load("w/policy").witnesses.items()}

    first, second = f"{parties.site.url}/first", f"{parties.site.url}/second"
    assert peers(parties.join("witness", "w"), parties.join("witness", "p", url=first)) == {"p": first}
    assert peers(parties.join("witness", "p", url=second)) == {"p": second}
    for unfit in (parties.join("writer", "agent"), parties.join("witness", "p", "other", url=first)):
        assert peers(parties.join("witness", "p", url=first), unfit, code=2) == {"p": second}


def test_only_an_owner_sends_witnesses_and_only_once(parties):
    parties.add(parties.join("writer", "agent"))
    wanted = f"witness w {cosigner('w').key}\nquorum w\n"
    before = parties.policy
    for body in (
        signed_list(parties, wanted, PrivateKey.generate("owner")),
        signed_list(parties, wanted, PrivateKey.load("agent/keys/writer.key")),
        signed_list(parties, wanted, origin="example.com/other"),
        signed_list(parties, wanted).replace(b"quorum w", b"quorum none"),
    ):
        assert refusal(post_list(parties, body)) == (403, "unauthorized")
    for body in (b"", b"{}", b"\xff", b"[" * 100_000):
        assert post_list(parties, body).status_code == 400
    for policy in (
        f"log {PrivateKey.generate(ORIGIN).key}\n{wanted}",
        wanted.replace("\nq", " ftp://x\nq"),
        "quorum w",
    ):
        assert post_list(parties, signed_list(parties, policy)).status_code == 400
    assert parties.policy is before and Path("operator/policy").read_text() == before.text

    body = signed_list(parties, wanted)
    assert post_list(parties, body).status_code == 200
    assert parties.policy.quorum == "w"
    assert refusal(post_list(parties, body)) == (409, "stale_list")


def test_an_owner_removes_no_witness_and_no_url(parties):
    with reserved_url() as url:
        parties.add(parties.join("witness", "w", url=url))
        parties.add(parties.join("witness", "w"))
        assert post_list(parties, signed_list(parties, "quorum none\n")).status_code == 200
        assert parties.policy.witnesses["w"].url == url
        parties.site.clear()


def test_an_operator_can_keep_the_policy_to_itself(parties):
    body = signed_list(parties, "quorum none\n")
    Path("operator/genesis").unlink()
    assert refusal(post_list(parties, body)) == (404, "not_joinable")
    with pytest.raises(NotFound):
        parties.join("writer", "agent")


def test_a_log_that_exists_already(parties, command):
    moorlog.init("old", ORIGIN)
    parties.site.serve(Path("old").absolute())
    printed = command("genesis", "home", "--origin", ORIGIN, "--key", "old/keys/owner.key").stdout
    Path("old/genesis").write_bytes(Path("home/genesis").read_bytes())
    url = parties.site.url
    # A fingerprint may be typed in capitals, and with spaces.
    fingerprint = printed.split()[-1].upper().replace("-", " ")
    command("join", "a", "--log", url, "--fingerprint", fingerprint, "--as", "writer", "--name", "a", "--out", "card")
    assert "--key" in command("add", "home", "card", "--log", url, code=2).stderr
    command("add", "home", "card", "--log", url, "--key", "old/keys/owner.key")
    with moorlog.connect(url, trust="home/trust.txt", key="a/keys/writer.key") as log:
        log.run("run").checkpoint(b"")
        with pytest.raises(Refused):
            log.revoke("owner")
