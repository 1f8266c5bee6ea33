"""The replay of steps, against a store that really takes them in some order."""

import random

import pytest

from moorlog.runtime.adapter import Stored, steps
from moorlog.runtime.adapter.history import History
from moorlog.runtime.adapter.steps import Content, Digester, Step


def simulate(seed):
    """Three workers write to one store, and now and then learn of each other. Returns each step, and the store then."""
    chance = random.Random(seed)
    workers = [History() for _ in range(3)]
    made = []
    stores = []
    items, values = [], {}
    for number in range(chance.randint(1, 9)):
        worker = chance.choice(workers)
        if chance.random() < 0.4:
            worker.add(made)
        step = Step(
            f"{number:016x}",
            tuple(sorted(worker.newest)),
            resets=chance.random() < 0.1,
            keep=chance.choice([None, None, None, 0, 2]),
            drop=chance.choice([0, 0, 1]),
            add=tuple(bytes([chance.randint(1, 4)]) * 32 for _ in range(chance.randint(0, 2))),
            values=chance.choice([(), (("a", None),), (("a", bytes([number + 1]) * 32),)]),
            is_uncertain=chance.random() < 0.2,
        )
        if not step.is_uncertain or chance.random() < 0.5:
            if step.resets:
                items, values = [], {}
            items = items[: step.keep]
            items = items[: max(len(items) - step.drop, 0)] + list(step.add)
            values = {name: value for name, value in (values | dict(step.values)).items() if value}
        worker.add([step])
        made.append(step)
        stores.append(Content(items, values))
    return made, stores


def shuffled_history(made, seed):
    history = History()
    history.add(random.Random(seed).sample(made, len(made)))
    return history


def test_loads_that_settle_without_knowing_of_each_other_raise_no_alarm():
    """Steps with the same effect can be put in either order, and each load may choose another."""
    for seed in range(250):
        made, stores = simulate(seed)
        settlements = []
        for loader, count in enumerate([len(made), len(made), max(len(made) - 2, 1)]):
            history = shuffled_history(made[:count], seed + loader)
            order, never = history.explain(stores[count - 1], history.steps)
            settlements.append(Step(f"{seed * loader % 7}{loader}", tuple(history.newest), order=order, never=never))
        history = shuffled_history(made + settlements, seed)
        assert history.explain(stores[-1], history.steps) is not None, seed


def test_an_honest_store_is_explained_and_then_is_the_only_one_possible():
    for seed in range(250):
        made, (*_, stored) = simulate(seed)
        history = shuffled_history(made, seed)
        assert history.certain_content() in (None, stored), seed
        forged = stored._replace(items=[*stored.items, bytes(32)])
        assert history.explain(forged, history.steps) is None, seed
        explanation = history.explain(stored, history.steps)
        assert explanation is not None, seed
        history.add([Step("f" * 16, tuple(history.newest), order=explanation.order, never=explanation.never)])
        assert history.certain_content() == stored, seed


def test_only_steps_that_raced_can_change_places():
    history = History()
    history.add([Step("1", add=(b"a",)), Step("2", ("1",), add=(b"b",)), Step("3", ("1",), add=(b"c", b"d"))])
    orders = ["abcd", "acdb", "acbd", "bacd", "abc", "ab", "acd", "abcdd"]
    found = [Content([letter.encode() for letter in order], {}) for order in orders]
    assert [history.explain(each, history.steps) is not None for each in found] == [True, True] + [False] * 6


def test_a_step_that_the_log_leaves_out_is_noticed():
    history = History()
    history.add([Step("1", add=(b"a",)), Step("3", ("2",), add=(b"c",))])
    found = Content([b"a", b"c"], {})
    assert history.certain_content() is None
    assert history.explain(found, history.steps) is None
    assert history.difference(found).code == "missing"


@pytest.mark.parametrize("seed", range(5))
def test_a_step_survives_both_of_its_forms(seed):
    for step in simulate(seed)[0]:
        assert steps.from_commitments(step.id, steps.to_commitments(step), steps.plain_digest(step)) == step
        digest, salt = steps.salted_digest(step)
        assert steps.from_salt(salt, digest.value) == step
        assert steps.from_salt(salt + b"\0", digest.value) is None


def test_remembered_digests_are_those_of_the_items():
    digester = Digester("chat@", None)
    many = [b"%d" % number for number in range(20)]
    for items in ([b"ab", b"c"], [b"ab", b"c", b"d"], [b"a", b"bc", b"d"], [b"a"], [], many[:15], many, many[::-1]):
        assert digester.content(Stored(None, items), is_whole=True).items == digester.items(items)


@pytest.mark.parametrize(
    ("changes", "found", "is_restored"),
    [
        ([{"add": "ab"}], "aba", False),
        ([{"add": "ab"}, {"resets": True}], "c", True),
        ([{"add": "ab"}, {"keep": 0}], "ab", True),
        ([{"add": "aba"}, {"drop": 1}], "aba", True),
        ([{"add": "ab"}, {"drop": 1}], "ac", False),
        ([{"add": "ab"}, {"resets": True}, {"add": "a"}], "ac", False),
        ([{"add": "ab"}, {"resets": True, "add": "ab"}], "aba", False),
        ([{"add": "a"}, {"add": "b", "is_uncertain": True}, {"never": ("1",)}], "ab", False),
    ],
)
def test_what_was_removed_and_is_back_is_told_from_what_was_never_anchored(changes, found, is_restored):
    def digests(letters):
        return [letter.encode() * 32 for letter in letters]

    history = History()
    for number, change in enumerate(changes):
        fields = change | {"add": tuple(digests(change.get("add", "")))}
        history.add([Step(str(number), tuple(history.newest), **fields)])
    content = Content(digests(found), {})
    assert history.difference(content).code == "unanchored"
    assert history.is_restored(content) is is_restored
