"""Gossip in chosen orders. Five witnesses serve as processes, and the tests run their rounds on the same stores."""

import json
import random
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import pytest

import moorlog
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.keys import Algorithm
from moorlog.tlog.policy import Policy
from moorlog.verify.fraud import Fraud, compare
from moorlog.witness.service import gossip, peer
from moorlog.witness.service.cosigner import Witness
from tests.witness.world import Tree, drip, mock, nodes, reserved_url, start

TREES = [Tree(f"example.com/{number}", size=300) for number in range(32)]
STRANGER = PrivateKey.generate("stranger", Algorithm.ED25519_COSIGNATURE).key


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """`views` says, for each origin, what the log's server answers."""
    views = {}

    def answer(path, _):
        number, _, rest = path.partition("/")
        return views[f"example.com/{number}"](rest)

    with nodes(tmp_path_factory.mktemp("line"), 5) as line, mock(answer) as url:
        logs = {tree.origin: f"log {tree.key.key} {url}/{number}\n" for number, tree in enumerate(TREES)}
        start(node.launch("".join(logs.values()) + "quorum none\n", "--gossip-interval", "1d") for node in line)
        yield SimpleNamespace(line=line, logs=logs, views=views)


@pytest.fixture
def line(network):
    return network.line


@pytest.fixture
def tree(network):
    fresh = TREES.pop()
    network.views[fresh.origin] = fresh.file
    return fresh


@pytest.fixture
def rounds(network, tree):
    """`rounds(node, peers)` is a witness that has just started, and gossips about `tree` when it is told to."""
    with ExitStack() as stack:

        def restart(node, peers, log=None):
            policy = Policy(f"{log or network.logs[tree.origin]}{peers}quorum none\n")
            witness = stack.enter_context(closing(Witness(node.path, policy)))
            return stack.enter_context(closing(gossip.Gossip(witness, policy)))

        yield restart


def run(each):
    for task in each.tasks:
        each.run(task)


@pytest.mark.parametrize("seed", range(6))
def test_a_split_view_shown_to_any_two_is_known_to_all_within_five_rounds(line, tree, rounds, seed):
    choose = random.Random(seed)
    one, other = [(0, 4), (4, 0), (0, 1)][seed] if seed < 3 else choose.sample(range(5), 2)
    for node in line:
        node.push(tree, 3)
    sizes = choose.randint(10, 300), choose.randint(10, 300)
    line[one].push(tree, sizes[0])
    line[other].push(tree.fork(choose.randint(3, 9)), sizes[seed % 2])
    neighbours = [
        rounds(node, "".join(it.line for it in line[max(at - 1, 0) : at + 2])) for at, node in enumerate(line)
    ]
    tasks = [(each, task) for each in neighbours for task in each.tasks]
    for _ in range(5):
        for each, task in choose.sample(tasks, len(tasks)):
            each.run(task)
    for node in line:
        (file,) = node.frauds(tree.origin)
        assert Fraud.open(json.dumps(file).encode(), tree.policy).origin == tree.origin


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_an_honest_log_is_never_accused(network, line, tree, rounds, seed):
    choose = random.Random(seed)
    tree.shown = 1
    fake = Tree(tree.origin, size=300).fork(1)
    garbage = tree.fork(0)

    def accusation():
        file = msgspec.to_builtins(compare(fake.head(5), fake.fork(0).head(5), None).file)
        smaller, larger = sorted(choose.randint(1, tree.shown) for _ in range(2))
        heads = {"smaller": tree.note(smaller).decode(), "larger": tree.note(larger).decode()}
        return choose.choice([file, {**file, **heads}])

    def lie(path, _):
        if path == "v1/fraud":
            return 200, json.dumps([accusation()]).encode()
        return 200, choose.choice([tree, fake]).note(choose.randint(0, tree.shown))

    troubles = [
        tree.file,
        lambda path: (503, b""),
        lambda path: (404, b""),
        lambda path: (200, choose.randbytes(len(tree.file(path)[1]))),
        lambda path: tree.file(path) if path == "checkpoint" else garbage.file(path),
    ]
    with mock(lie) as liar, reserved_url() as cut_off:

        def restart(node, partitioned=True):
            urls = [cut_off if partitioned and choose.random() < 0.3 else peer.url for peer in line]
            peers = "".join(f"witness {peer.name} {peer.key} {url}\n" for peer, url in zip(line, urls, strict=True))
            return rounds(node, peers + (f"witness liar {STRANGER} {liar}\n" if partitioned else ""))

        running = {node: restart(node) for node in line}
        for _ in range(100):
            node = choose.choice(line)
            event = choose.randrange(10)
            if event < 2:
                tree.shown = min(tree.shown + choose.randint(0, 30), 300)
                node.push(tree, tree.shown)
            elif event == 2:
                network.views[tree.origin] = choose.choice(troubles)
            elif event == 3:
                running[node] = restart(node)
            elif event == 4:
                assert node.post(json.dumps(accusation()).encode(), "v1/fraud").status_code == 400
            elif event == 5:
                size = node.size(tree.origin) or 0
                wrong = garbage.request(size, tree.shown).partition(b"\n\n")[0] + b"\n\n" + tree.note(tree.shown)
                assert node.post(wrong).status_code == (200 if size in (0, tree.shown) else 422)
            else:
                running[node].run(choose.choice(list(running[node].tasks)))
    network.views[tree.origin] = tree.file
    for node in line:
        run(restart(node, partitioned=False))
        assert (node.frauds(tree.origin), node.unresolved(tree.origin)) == ([], [])
    assert len({node.size(tree.origin) for node in line}) == 1


def test_withheld_hashes_leave_a_head_unresolved_until_they_come(network, line, tree, rounds):
    node = line[0]
    tree.shown = 10
    node.push(tree, 10)
    assert node.post(tree.fork(5).note(20), "v1/gossip").json()["result"] == "unresolved"
    run(rounds(node, ""))
    assert (node.frauds(tree.origin), node.metric("witness_unresolved_heads")[tree.origin]) == ([], 1)
    tree.shown = 25  # To go on at all, the log must show a tree that contradicts that head.
    node.push(tree, 25)
    run(rounds(node, ""))
    assert (len(node.frauds(tree.origin)), node.unresolved(tree.origin)) == (1, [])


def test_a_log_that_keeps_only_its_newest_tiles_can_be_compared(network, line, tree):
    tree.shown = 30
    network.views[tree.origin] = lambda path: tree.file(path) if path.endswith(("checkpoint", "/30")) else (404, b"")
    line[0].push(tree, 10)
    assert line[0].post(tree.note(20), "v1/gossip").json() == {"result": "consistent"}
    assert line[0].size(tree.origin) == 20


def test_without_tiles_lag_raises_no_lasting_alarm(line, tree, rounds):
    lagging = rounds(line[0], line[1].line, f"log {tree.key.key}\n")
    line[0].push(tree, 5)
    for size in (7, 9):
        line[1].push(tree, size)
        run(lagging)
        assert len(line[0].unresolved(tree.origin)) == 1
    for node in line[:2]:
        node.push(tree, 11)
    run(lagging)
    assert line[0].unresolved(tree.origin) == []


def test_a_log_that_stalls_holds_up_a_peers_round_only_once(network, line, tree, rounds, monkeypatch):
    monkeypatch.setattr(gossip, "_SLOW_SECONDS", 0.01)
    asked = []
    network.views[tree.origin] = lambda path: (asked.append(path), time.sleep(0.02), (503, b""))[-1]
    line[0].push(tree, 5)
    line[1].push(tree, 9)
    each = rounds(line[0], line[1].line)
    for _ in range(3):
        each.run("peer w1")
    assert (len(asked), len(line[0].unresolved(tree.origin))) == (1, 1)
    network.views[tree.origin] = tree.file
    run(each)
    assert (line[0].size(tree.origin), line[0].unresolved(tree.origin)) == (9, [])


def test_a_dripping_answer_is_cut_off(line, rounds, monkeypatch):
    monkeypatch.setattr(gossip, "_ANSWER_SECONDS", 0.2)
    with mock(lambda *_: (200, drip())) as url:
        each = rounds(line[0], f"witness slow {STRANGER} {url}\n")
        run(each)
    assert each.failures == {"peer slow": 1}


@pytest.mark.parametrize("status", [200, 400, 403, 404, 429, 500, 503])
def test_a_public_peer_that_does_not_gossip_is_left_alone_for_a_while(line, rounds, monkeypatch, status):
    monkeypatch.setattr(peer, "is_local", lambda url: False)
    asked = []

    def answer(path, _):
        asked.append(path)
        return status, b"<html>"

    with mock(answer) as url:
        each = rounds(line[0], f"witness public {STRANGER} {url}\n")
        each.run("peer public")
        first_round = len(asked)
        each.run("peer public")
    assert 0 < first_round == len(asked)


def test_a_peer_that_knows_only_the_standard_takes_part(line, tree, rounds):
    line[0].push(tree, 20)
    note = tree.fork(5).note(9)
    with mock(lambda path, _: (200, note) if path.endswith("/checkpoint") else (404, b"")) as url:
        each = rounds(line[0], f"witness other {STRANGER} {url}\n")
        run(each)
    assert line[0].frauds(tree.origin) and not each.failures


@pytest.fixture
def show(line, tree, tmp_path, command):
    """Run `moorlog gossip` on a head, with the first two witnesses, which have cosigned size 10."""
    for node in line[:2]:
        node.push(tree, 10)

    def run_command(note, code, *options, log_url="", witnesses=line[0].line + line[1].line):
        (tmp_path / "head").write_bytes(note)
        (tmp_path / "policy").write_text(f"log {tree.key.key} {log_url}\n{witnesses}quorum none\n")
        done = command("gossip", tmp_path / "head", "--policy", tmp_path / "policy", "--json", *options, code=code)
        return {name: reply["result"] for name, reply in json.loads(done.stdout)["witnesses"].items()}

    return run_command


def test_the_command_tells_consistent_from_fraud(show, tree, tmp_path, command):
    for size in (4, 10, 17):
        assert show(tree.note(size), 0) == {"w0": "consistent", "w1": "consistent"}
    assert show(tree.fork(5).note(8), 1, "--out", tmp_path / "proof") == {"w0": "fraud", "w1": "fraud"}
    assert "split view" in command("verify", tmp_path / "proof", "--policy", tmp_path / "policy", code=1).stderr


def test_the_command_takes_a_trust_file_and_urls(line, tree, tmp_path, command):
    line[0].push(tree, 10)
    policy = moorlog.Policy(f"log {tree.key.key}\n{line[0].line}quorum w0\n")
    owner = moorlog.PrivateKey.generate("owner").key
    (tmp_path / "trust").write_bytes(bytes(moorlog.Trust.make(policy, owner=owner)))
    (tmp_path / "head").write_bytes(tree.fork(5).note(8))
    gossip = ["gossip", tmp_path / "head", "--trust", tmp_path / "trust"]
    url = policy.witnesses["w0"].url
    assert "--witness" in command(*gossip, code=2).stderr
    command(*gossip, "--witness", f"stranger={url}", code=2)
    assert "split view" in command(*gossip, "--witness", f"w0={url}", code=1).stderr


def test_the_command_names_the_witnesses_that_it_did_not_ask(line, tree, tmp_path, command):
    line[0].push(tree, 10)
    without_url = line[1].line.rsplit(" ", 1)[0]
    (tmp_path / "policy").write_text(f"log {tree.key.key}\n{line[0].line}{without_url}\nquorum none\n")
    (tmp_path / "head").write_bytes(tree.note(10))
    assert "were not asked: w1" in command("gossip", tmp_path / "head", "--policy", tmp_path / "policy").stderr


def test_the_command_proves_what_only_its_user_is_shown(show, line, tree):
    fork = tree.fork(5)
    tree.shown = 10
    assert show(fork.note(20), 3) == {"w0": "unresolved", "w1": "unresolved"}
    with mock(lambda path, _: fork.file(path)) as url:
        assert show(fork.note(20), 1, log_url=url) == {"w0": "fraud", "w1": "fraud"}
    assert line[0].frauds(tree.origin) and line[1].frauds(tree.origin)


def test_the_command_believes_no_accusation_unchecked(show, tree):
    other = Tree(tree.origin)
    false = msgspec.to_builtins(compare(other.head(5), other.fork(0).head(5), None).file)
    nested = b'{"x":' + b"[" * 100_000
    for body in (json.dumps({"result": "fraud", "fraud": false}).encode(), b'{"result":"fraud"}', nested):
        with mock(lambda *_, body=body: (200, body)) as url:
            assert show(tree.note(10), 3, witnesses=f"witness liar {STRANGER} {url}\n") == {"liar": "failed"}
