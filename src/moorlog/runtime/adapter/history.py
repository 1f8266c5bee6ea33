"""All the steps that are known of one conversation, and what its store must therefore hold. Pure."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from moorlog.runtime.adapter.changes import shared_length
from moorlog.runtime.adapter.ordering import Explanation, StepGraph
from moorlog.runtime.adapter.steps import Content, Step
from moorlog.text import counted

ProblemCode = Literal["modified", "missing", "unanchored"]


class Difference(NamedTuple):
    """How a store differs from what was anchored."""

    code: ProblemCode
    message: str


class History:
    """One conversation's steps. While each follows the last, adding one takes the same time however many there are."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        # The ids of steps that were erased, and that a deletion has made needless.
        self.forgotten: set[str] = set()
        # The ids of the steps that no other names as earlier.
        self.newest: set[str] = set()
        self._named: set[str] = set()
        self._content = Content([], {})
        # For each item, the id of the step that added it.
        self._added_by: list[str] = []
        self._is_certain = True
        # Whether the next question about the content must go through all the steps first.
        self.needs_replay = False

    def add(self, steps: Iterable[Step]) -> None:
        """Take in steps, in any order. Those that are known already are ignored."""
        for step in steps:
            if step.id in self.steps:
                continue
            is_plain = not (step.is_uncertain or step.order or step.never)
            if is_plain and self._is_certain and not self.needs_replay and self.newest == set(step.after):
                self._apply(step)
            else:
                self.needs_replay = True
            self.steps[step.id] = step
            self._named.update(step.after)
            self.newest.difference_update(step.after)
            if step.id not in self._named:
                self.newest.add(step.id)

    def certain_content(self) -> Content | None:
        """Return what the store must hold, or None while a race or an uncertain write leaves that open."""
        self._replay()
        return self._content if self._is_certain else None

    def likeliest_content(self) -> Content:
        """Return what the store holds if it took every write, in the order in which they became known."""
        self._replay()
        return self._content

    def step_that_added(self, position: int) -> str | None:
        """Return the id of the step that added an item, or None if there is no such item."""
        self._replay()
        return self._added_by[position] if 0 <= position < len(self._added_by) else None

    def explain(self, found: Content, required: Collection[str]) -> Explanation | None:
        """Return how the `required` steps, and maybe later ones, gave a whole conversation, or None if they did not."""
        graph = StepGraph(self.steps, required, self.forgotten)
        unsorted = found.unsorted(self.likeliest_content().items)
        explanation = graph.explain(unsorted)
        if explanation is None and unsorted.items != found.items:
            # Steps that raced may have been taken in another order than the likeliest.
            return graph.explain(found)
        return explanation

    def is_continued_by(self, found: Content) -> bool:
        """Return whether more steps could have given a whole conversation, by only adding items and setting values."""
        anchored = self.likeliest_content().items
        is_gone = not found.items and not found.values
        return not is_gone and found.unsorted(anchored).items[: len(anchored)] == anchored

    def difference(self, found: Content) -> Difference:
        """Say what is wrong with a whole conversation that `explain` has no answer for."""
        if StepGraph(self.steps, self.steps, self.forgotten).has_gap:
            return Difference("missing", "one of its steps is not in the log, or cannot be read")
        anchored = self.likeliest_content()
        found = found.unsorted(anchored.items)
        shared = shared_length(anchored.items, found.items)
        anchored_count = counted(len(anchored.items), "item")
        if shared < min(len(anchored.items), len(found.items)):
            return Difference("modified", f"item {shared + 1:,} is not the one that was anchored")
        if shared < len(anchored.items):
            return Difference("missing", f"it has {shared:,} of the {anchored_count} that were anchored")
        if anchored.values and not found.values and not found.items:
            return Difference("missing", "it is gone from the store")
        is_new = not anchored.items and not anchored.values
        if anchored.values != found.values and not is_new:
            return Difference("modified", "what is stored beside its items is not what was anchored")
        if self.is_restored(found):
            return Difference("unanchored", "it was deleted or cut short, and what went is in the store again")
        if is_new:
            return Difference("unanchored", "none of it was anchored")
        return Difference("unanchored", f"it has {len(found.items) - shared:,} more than its anchored {anchored_count}")

    def is_restored(self, found: Content) -> bool:
        """Return whether a conversation that goes on past what was anchored may hold something that a step removed.

        Any content counts if the conversation stands deleted, since the digests of what it held may be erased.
        """
        anchored = self.likeliest_content()
        never_taken = {step_id for step in self.steps.values() for step_id in step.never}
        taken = [step for step in self.steps.values() if step.id not in never_taken]
        if not anchored.items and not anchored.values and any(step.resets for step in taken):
            return True
        ever_added: Counter[bytes] = Counter()
        for step in taken:
            if step.resets:
                # A backfill lists again the items that it keeps.
                ever_added |= Counter(step.add)
            else:
                ever_added.update(step.add)
        removed = ever_added - Counter(anchored.items)
        further_items = found.unsorted(anchored.items).items[len(anchored.items) :]
        return any(digest in removed for digest in further_items)

    def _replay(self) -> None:
        if not self.needs_replay:
            return
        ordered, self._is_certain = StepGraph(self.steps, self.steps, self.forgotten).likeliest_order()
        self._content = Content([], {})
        self._added_by = []
        for step in ordered:
            self._apply(step)
        self.needs_replay = False

    def _apply(self, step: Step) -> None:
        items, values, _ = self._content
        kept = step.kept_length(len(items))
        items[kept:] = step.add
        self._added_by[kept:] = [step.id] * len(step.add)
        if step.resets:
            values.clear()
        for name, digest in step.values:
            if digest is None:
                values.pop(name, None)
            else:
                values[name] = digest
