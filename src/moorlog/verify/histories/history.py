"""Histories: a whole run, its tip alone, or its absence, under one sealed head."""

from moorlog.errors import Refused, VerificationError
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.grants import Rights, check_origin
from moorlog.evidence.models import Checkpoint, Genesis
from moorlog.evidence.provenance import check_labels
from moorlog.evidence.rules import Tip, check_alone, check_writer, extend_run
from moorlog.evidence.seals import GRANTS_KEY, run_key
from moorlog.tlog.multiproof import verify_many
from moorlog.tlog.policy import Policy
from moorlog.verify.claims import open_head
from moorlog.verify.histories.file import HistoryFile
from moorlog.verify.provenance import PartialLog
from moorlog.verify.seals import check_end, checking, sealed_root


class History:
    """A run as a log's seal gives it. Making one is checking that: `logged`, `sealed` and, if whole, `linked`.

    `data` is the file, which `bytes(history)` gives back. Each list holds `LoggedEntry` items.

    Attributes:
        run_id: The run's id.
        head: The `Head` under which all of it is proven.
        latest: Whether the file is of the run's tip alone.
        with_inputs: Whether it also holds all that the run came from.
        checkpoints: The run's own entries: all of them, only the tip if `latest`, and none if the log has no such run.
        ancestry: The checkpoints that lead from the root run to the one that this run forked.
        inputs: If it is `with_inputs`, all the other checkpoints that the run came from.
        grants: The grant chain.
    """

    def __init__(self, data: bytes, policy: Policy) -> None:
        """Check a history file. Raise `VerificationError` if it fails, or `InputError` if it cannot be parsed."""
        file = HistoryFile.parse(data)
        self._data = data
        self.run_id = file.run
        self.latest = file.scope == "latest"
        self.with_inputs = file.scope == "inputs"
        self.grants: list[LoggedEntry] = []
        self.ancestry: list[LoggedEntry] = []
        self.checkpoints: list[LoggedEntry] = []
        self.inputs: list[LoggedEntry] = []

        # 1. A log of the policy signed the head, and every entry is under it.
        self.head = open_head(file.head, policy)
        verify_many(file.entries, self.head.size, file.hashes, self.head.root)
        entries = [LoggedEntry(index, Entry.parse(leaf)) for index, leaf in file.entries]

        # 2. The head's own last entry is a seal. Under an older one, the run's end could be hidden.
        with checking("sealed", "not_sealed"):
            root = sealed_root(entries[-1], self.head)

        # 3. The entries obey the rules, in the log's order, so each is judged by the grants before it.
        with checking("linked", "not_linked"):
            self._replay(entries[:-1])

        # 4. The seal gives the ends of exactly these two chains.
        with checking("sealed", "not_sealed"):
            check_end("the grant chain", GRANTS_KEY, self.grants, len(self.grants), root, file.grants_proof)
            length = self.checkpoints[-1].entry.checkpoint.sequence if self.checkpoints else 0
            check_end(f"run {file.run!r}", run_key(file.run), self.checkpoints, length, root, file.run_proof)

    def _replay(self, entries: list[LoggedEntry]) -> None:
        """Apply the log's rules to the entries, and sort them into grants, ancestry, checkpoints and inputs."""
        if not entries or entries[0].index != 0 or not isinstance(entries[0].entry.body, Genesis):
            raise VerificationError("the history does not start with the log's genesis entry")

        log = PartialLog(self.head.origin)
        lineage = _Lineage()
        for logged in entries:
            try:
                if isinstance(logged.entry.body, Checkpoint):
                    self._replay_checkpoint(logged, logged.entry.body, log, lineage)
                else:
                    log.add(logged.entry)
                    self.grants.append(logged)
            except Refused as refusal:
                raise VerificationError(f"entry {logged.index} breaks the rules: {refusal}") from refusal

        if self.with_inputs:
            self.ancestry, self.inputs = log.ancestry_and_inputs(self.run_id)
        if self.latest and (self.ancestry or len(self.checkpoints) > 1):
            raise VerificationError("a proof of the latest checkpoint holds no other")
        if lineage.tip is not None and lineage.tip.run_id != self.run_id:
            raise VerificationError(f"its checkpoints end in run {lineage.tip.run_id!r}, not {self.run_id!r}")

    def _replay_checkpoint(self, logged: LoggedEntry, body: Checkpoint, log: PartialLog, lineage: "_Lineage") -> None:
        """Check one checkpoint as far as the file's scope allows, and keep it. Raise `Refused` if it breaks a rule."""
        check_origin(logged.entry, log.origin)
        rights = check_writer(logged.entry, body, log.rights(body.writer))
        if self.latest:
            check_alone(body)
        elif self.with_inputs:
            log.admit(logged, body)
        else:
            lineage.add(logged, body, rights)

        if body.evidence.parent_run_id == self.run_id:
            self.checkpoints.append(logged)
        else:
            self.ancestry.append(logged)

    def __bytes__(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"<History of run {self.run_id!r} in {self.head.origin!r} at size {self.head.size}>"


class _Lineage:
    """One unbroken line of checkpoints: each extends the one before it, or forks it."""

    def __init__(self) -> None:
        self.tip: Tip | None = None
        self._last_entry: Entry | None = None
        self._run_ids: set[str] = set()
        self._checkpoint_ids: set[str] = set()

    def add(self, logged: LoggedEntry, body: Checkpoint, rights: Rights) -> None:
        """Make a checkpoint the tip of the line, or raise `Refused`. `rights` are its writer's."""
        run_id = body.evidence.parent_run_id
        checkpoint_id = body.evidence.checkpoint_id
        previous_labels = None
        if self.tip is not None and body.previous:
            previous_labels = self.tip.labels

        if self.tip is not None and self.tip.run_id == run_id:
            self.tip = extend_run(self.tip, logged.entry, body, logged.index)
        else:
            lacks_fork = self.tip is not None and not body.fork
            if lacks_fork or run_id in self._run_ids:
                raise Refused(f"it is of run {run_id!r}, which is not a new fork of the checkpoint before it")
            self.tip = extend_run(None, logged.entry, body, logged.index, self._last_entry)
            self._run_ids.add(run_id)

        if checkpoint_id in self._checkpoint_ids:
            raise Refused(f"the checkpoint id {checkpoint_id!r} is used twice")
        if body.computation or body.fork or previous_labels:
            sources = []
            if body.fork and self._last_entry is not None:
                sources.append(self._last_entry)
            check_labels(body, previous_labels, sources, rights)
        self._checkpoint_ids.add(checkpoint_id)
        self._last_entry = logged.entry
