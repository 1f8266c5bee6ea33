"""Discovery, against DNS and TLS servers on loopback. Nothing here may reach the system's resolver."""

import json
import socket
import socketserver
import sys
from functools import partial
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.rrset
import httpx
import pytest
from cryptography.x509 import ExtendedKeyUsageOID as Purpose

import moorlog
from moorlog.protocol.discovery import Description, Site
from tests.certificates import certify
from tests.dishonest import FALSE_LOG, WITNESS
from tests.loopback import serving, web_server
from tests.pages import follow_page
from tests.saved import each_saving
from tests.support import ORIGIN, service

DOMAIN, RECORD = "example.com", "_moorlog.example.com."
DESCRIPTION, DID = "site/.well-known/moorlog.json", "site/.well-known/did.json"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, log_dir):
    def only_loopback(host, *arguments, look_up=socket.getaddrinfo):
        assert host == "127.0.0.1"
        return look_up(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(dns.resolver.Resolver, "read_resolv_conf", lambda *_: pytest.fail("the system's resolver"))
    monkeypatch.chdir(log_dir.parent)


@pytest.fixture
def zone():
    """A DNS server's records, by name and type; None is a failure. `zone["server"]` is its address."""
    records = {(f"{DOMAIN}.", "A"): ["127.0.0.1"]}

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            data, udp = self.request
            response = dns.message.make_response(query := dns.message.from_wire(data))
            name, kind = str(query.question[0].name), dns.rdatatype.to_text(query.question[0].rdtype)
            if found := records.get((name, kind), []):
                response.answer.append(dns.rrset.from_text_list(name, 60, "IN", kind, found))
            else:
                response.set_rcode(dns.rcode.SERVFAIL if found is None else dns.rcode.NXDOMAIN)
            udp.sendto(response.to_wire(), self.client_address)

    with serving(socketserver.UDPServer(("127.0.0.1", 0), Handler)) as port:
        records["server"] = f"127.0.0.1:{port}"
        yield records


@pytest.fixture
def tls(tmp_path):
    return certify(tmp_path, DOMAIN, certify(tmp_path, "ca"), purpose=Purpose.SERVER_AUTH)


@pytest.fixture
def discover(command, zone, tls, log):
    """The command, against a static site that `advertise` wrote. The log is under /log, and has a witness."""

    def respond(path, _):
        file = Path(f"site{path}")
        return (200, file.read_bytes()) if file.is_file() else (302 if file.exists() else 404, b"")

    Path("site/log/v1").mkdir(parents=True)
    Path("site/log/v1/head").write_bytes(bytes(log.head()))
    witness = f"witness w {WITNESS.key} http://127.0.0.1:1/secret"
    Path("log/policy").write_text(f"# secret\nlog {log.policy.logs[0].key}\n{witness}\nquorum w\n")
    with web_server(respond, tls) as port:
        site = f"{DOMAIN}:{port}"
        done = command("advertise", "log", "--domain", site, "--out", "site", "--url", f"https://{site}/log/")
        zone[RECORD, "TXT"] = [done.stdout.removeprefix(f"{RECORD} IN TXT ").strip()]
        yield partial(command, "discover", DOMAIN, "--port", port, "--dns-server", zone["server"], "--ca", "ca.pem")


def edit(path, change):
    change(document := json.loads(Path(path).read_text()))
    Path(path).write_text(json.dumps(document))


def test_the_page_against_a_real_server(command, zone, tls, log):
    receipt = log.run("run").checkpoint(b"")
    with service("serve", "log", "--tls-cert", tls.pem, "--tls-key", tls.key_pem) as server:
        port = server.url.rpartition(":")[2]

        def run(name, *arguments):
            flags = ["--port", port, "--dns-server", zone["server"], "--ca", "ca.pem"] if name == "discover" else []
            done = command(name, *arguments, *flags)
            zone.setdefault((RECORD, "TXT"), [done.stdout.partition(" TXT ")[2].strip()])
            return done

        follow_page("discovery.md", run)
        with httpx.Client(verify=False, trust_env=False) as client:
            assert client.get(f"{server.url}/.well-known/did.json").json()["code"] == "no_domain"
            document = client.get(f"{server.url}/.well-known/did.json", headers={"host": "Example.com"}).json()
    assert document["id"] == document["verificationMethod"][0]["controller"] == "did:web:example.com"
    policy = moorlog.Policy.load("example.policy")
    assert (
        policy.logs[0].url == f"https://example.com:{port}" and "logged" in moorlog.verify(receipt, policy).established
    )


def test_it_writes_a_policy_to_review_and_never_replaces_one(discover):
    done = discover()
    assert done.stdout.startswith("# Review") and "secret" not in done.stdout and not done.stderr
    assert moorlog.Policy(done.stdout).public_text() == moorlog.Policy.load("log/policy").public_text()
    assert json.loads(discover("--json", "--out", "p").stdout)["policy"] == done.stdout == Path("p").read_text()
    weaker = done.stdout.replace("quorum w", "quorum none")
    for text, code, cause in ((f"# mine\n{done.stdout}", 0, "already"), (weaker, 1, "quorum none"), ("?", 2, "exists")):
        Path("p").write_text(text)
        assert cause in discover("--out", "p", code=code).stderr and Path("p").read_text() == text


def test_every_disagreement_is_reported_and_no_policy_written(discover):
    def swap(described):
        described.update(policy=f"log {FALSE_LOG.key}\nquorum none\n", url=f"{described['url']}/")

    edit(DESCRIPTION, swap)
    edit(DID, lambda it: it.update(id="did:web:other.test\x1b[2J"))
    done = discover("--out", "p", "--json", code=1)
    causes = ["is that of", "has the keys", "puts the log at", "newest head", "the TXT record is"]
    assert all(cause in text for cause, text in zip(causes, json.loads(done.stdout)["disagreements"], strict=True))
    assert "\x1b" not in done.stderr and not Path("p").exists()


def test_the_record_covers_the_witnesses_too(discover):
    edit(DESCRIPTION, lambda it: it.update(policy=it["policy"].replace("quorum w", "quorum none")))
    assert "the TXT record is" in discover(code=1).stderr
    policy = discover("--no-record").stdout
    assert "# Warning: the TXT record was not read" in policy and "# Warning: it asks for no witnesses" in policy


def test_records_as_dns_gives_them(discover, zone):
    (good,) = zone[RECORD, "TXT"]
    for records, code, cause in (
        ([f'{good[:30]}" "{good[30:].upper()}', '"v=spf1 -all"'], 0, ""),
        ([good, '"v=moorlog1 policy=\\255\\010log x"'], 0, "another policy"),
        (['"v=spf1 -all"'], 1, "has no TXT record"),
        ([], 1, "has no TXT record"),
        ([good[:-2] + '"'], 1, "the TXT record is"),
        (None, 3, "SERVFAIL"),
    ):
        zone[RECORD, "TXT"] = records
        done = discover(code=code)
        assert cause in done.stderr and "\nlog x" not in done.stdout and (cause or not done.stderr)


def test_a_description_cannot_hide_or_add_anything(discover):
    good = json.loads(Path(DESCRIPTION).read_text())
    stranger = moorlog.PrivateKey.generate("bank.test/log").key
    for cause, changes in (
        ("this log alone", {"policy": f"log {stranger}\n{good['policy']}"}),
        ("no comments", {"policy": f"# Already reviewed\n{good['policy']}"}),
        ("cannot be shown", {"policy": good["policy"].replace(" w ", " \u202e ").replace(" w\n", " \u202e\n")}),
        ("no key for the origin", {"origin": "bank.test/log"}),
        ("URL must be", {"url": f"{good['url']}\nlog {stranger}"}),
        ("URL must be", {"url": "http://example.com"}),
        ("format", {"format": "another/description/v1"}),
        ("quorum", {"policy": ""}),
    ):
        Path(DESCRIPTION).write_text(json.dumps(good | changes))
        assert cause in discover(code=1).stderr


def test_another_domains_origin_and_server_are_pointed_out_and_not_contacted(discover, command):
    site = json.loads(Path(DESCRIPTION).read_text())["url"].split("/")[2]
    moorlog.init("other", "not-example.com/log")
    command("advertise", "other", "--domain", site, "--out", "site", "--url", "https://elsewhere.test")
    warnings = discover("--no-record").stderr
    assert "may be someone else's" in warnings and "was not asked" in warnings


def test_a_later_format_cannot_be_checked_and_accuses_nobody(discover, zone):
    zone[RECORD, "TXT"].append('"v=moorlog2 keys=00"')
    discover()
    del zone[RECORD, "TXT"][0]
    assert json.loads(discover("--json", code=2).stdout)["code"] == "unsupported"
    edit(DID, lambda document: document.update(id="did:web:other.example"))
    assert json.loads(discover("--json", code=1).stdout)["code"] == "disagreement"
    Path(DESCRIPTION).write_text('{"format": "moorlog/description/v2", "logs": []}')
    assert json.loads(discover("--json", "--no-record", code=2).stdout)["code"] == "unsupported"


def test_a_site_that_cannot_be_read_says_why(discover, zone, tmp_path):
    assert "CERTIFICATE_VERIFY_FAILED" in discover("--ca", certify(tmp_path, "another-ca").pem, code=3).stderr
    assert "no certificate in PEM" in discover("--ca", DID, code=2).stderr
    for server in ("localhost", "127.0.0.1:0", "127.0.0.1:x"):
        assert "must be an IP address" in discover("--dns-server", server, code=2).stderr
    Path(DID).write_text("<html>")
    assert "did.json is malformed" in discover(code=1).stderr
    Path(DID).unlink()
    assert "did.json answered 404" in discover(code=3).stderr
    Path(DID).mkdir()
    assert "redirect is not followed" in discover(code=3).stderr
    zone[f"{DOMAIN}.", "A"] = []
    assert "no address" in discover(code=3).stderr


def test_the_certificate_must_be_the_domains(discover, command, zone):
    zone["other.test.", "A"] = ["127.0.0.1"]
    assert "mismatch" in command("discover", "other.test", *discover.args[2:], code=3).stderr


def test_by_default_it_goes_by_the_systems_settings(discover, command, zone, monkeypatch):
    def configure(resolver, _):
        resolver.nameservers, resolver.port = ["127.0.0.1"], int(zone["server"].partition(":")[2])

    def hosts(host, *arguments, look_up=socket.getaddrinfo):
        return look_up({DOMAIN: "127.0.0.1"}[host], *arguments)

    monkeypatch.setattr(dns.resolver.Resolver, "read_resolv_conf", configure)
    monkeypatch.setattr(socket, "getaddrinfo", hosts)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    assert "Source: the TXT record" in command("discover", f"{DOMAIN}:{discover.args[3]}").stdout


@each_saving
def test_files_as_people_save_them(discover, save):
    for name in (DESCRIPTION, DID, "ca.pem"):
        Path(name).write_bytes(save(Path(name).read_text()))
    assert ORIGIN in discover().stdout


def test_what_a_domain_is(policy):
    assert Site.parse("Log.Example.com.:8443").did == "did:web:log.example.com%3A8443"
    assert Description.of(policy, ORIGIN, Site.parse("example.com:443").url).url == "https://example.com"
    for text in ("", "https://a.test", "a.test/log", "127.0.0.1", "é.test", "\u212a.test", "a.test\n", "a..b", "a:0"):
        with pytest.raises(moorlog.InputError):
            Site.parse(text)


def test_a_missing_extra(discover, monkeypatch):
    for name in ("discovery", "dns"):
        monkeypatch.delitem(sys.modules, f"moorlog.client.{name}", raising=False)
        monkeypatch.delattr(moorlog.client, name, raising=False)
    monkeypatch.setitem(sys.modules, "dns.resolver", None)
    assert "moorlog[discovery]" in discover(code=2).stderr
