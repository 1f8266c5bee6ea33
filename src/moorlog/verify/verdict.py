"""What a verifier found."""

from itertools import chain
from typing import Any, Literal, NamedTuple, SupportsBytes

from msgspec import Struct, field

from moorlog.evidence.models import Labels, Status
from moorlog.files import StrPath

CLAIMS = ("logged", "witnessed", "signed", "state", "linked", "sealed", "audited", "complete", "provenance")
CASE_CLAIMS = (
    "logged",
    "witnessed",
    "signed",
    "linked",
    "sealed",
    "audited",
    "exhaustive",
    "branches",
    "content",
    "attested",
)

Kind = Literal["receipt", "history", "latest", "absence", "case"]
# Why a case holds a run: it is in the group, the sender added it, or a member forked it.
Role = Literal["member", "included", "source"]
# `withheld` is a whole record that the file leaves out, with no declaration of erasure that counts.
# `none` is a step that never had a record, and `declaration` is a checkpoint that declares others' records erased.
RecordStatus = Literal["disclosed", "withheld", "erased", "none", "declaration"]
# The claims that each kind of file can have, in the order in which they are shown.
CLAIMS_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "receipt": CLAIMS,
    "history": CLAIMS,
    "latest": CLAIMS,
    "absence": CLAIMS,
    "case": CASE_CLAIMS,
}
ALL_CLAIMS = tuple(dict.fromkeys(chain.from_iterable(CLAIMS_BY_KIND.values())))

# A `Verdict` has one of the first two. An error has one of the last two, which `wording.outcome_of` gives.
VerdictOutcome = Literal["proved", "operators_word", "failed", "cannot_check"]
# How a checkpoint's state compares with what a directory of states holds for it.
Outcome = Literal["match", "differ", "missing"]
# A file's bytes, or its path.
Given = bytes | SupportsBytes | StrPath


class Bound(NamedTuple):
    """One end of an interval in POSIX time, and whose word it is."""

    seconds: int
    source: str


class Times(Struct, kw_only=True):
    """When a checkpoint's entry was written: the runtime's claim, and the proven ends. Times are POSIX seconds.

    Attributes:
        claimed: The time that the writer gave, which is only its word.
        not_before: The time after which the entry was written, or None if no beacon was checked.
        not_before_by: Whose word `not_before` is.
        not_after: The time by which the entry existed, or None if nobody dated it.
        not_after_by: Whose word `not_after` is.
        claim_outside: The side on which `claimed` misses the interval, by more than clocks may differ, or None.
    """

    claimed: float
    not_before: int | None = None
    not_before_by: str | None = None
    not_after: int | None = None
    not_after_by: str | None = None
    claim_outside: Literal["before", "after"] | None = None


class Gap(Struct, frozen=True):
    """Something that a verification did not check.

    Attributes:
        claim: The claim that it bears on.
        missing: What is not known. It reads on from "Not checked: ".
        add: What to add in order to know it.
    """

    claim: str
    missing: str
    add: str


class Erased(Struct, kw_only=True):
    """The declaration that a step's record was erased.

    Attributes:
        by: The name of the writer that declared it.
        checkpoint_id: The checkpoint that holds the declaration.
        claimed: The POSIX time that this checkpoint's writer gave.
        existed_by: The POSIX time by which this checkpoint provably existed, or None if nobody dated it.
    """

    by: str
    checkpoint_id: str
    claimed: float
    existed_by: int | None


class RecordCounts(Struct, kw_only=True):
    """What a case holds of its members' records, in numbers.

    Attributes:
        disclosed: The steps whose record is in the file.
        withheld: The steps whose whole record is left out.
        erased: The steps whose record is declared erased.
        never_recorded: The steps that never had a record.
        withheld_fields: The gaps in the disclosed records. A withheld field counts once, whatever lies inside it.
        backfilled: Of the disclosed records, those that were made after their steps.
        incomplete: Of the disclosed records, those whose writer says that it may have missed something.
        confidential: Of the withheld records, those of checkpoints with confidentiality labels.
    """

    disclosed: int = 0
    withheld: int = 0
    erased: int = 0
    never_recorded: int = 0
    withheld_fields: int = 0
    backfilled: int = 0
    incomplete: int = 0
    confidential: int = 0

    @property
    def committed(self) -> int:
        """How many records the steps' entries commit to."""
        return self.disclosed + self.withheld + self.erased


class Step(Struct, kw_only=True):
    """One checkpoint of a case.

    Attributes:
        checkpoint_id: The checkpoint's id.
        entry_id: Its entry's id.
        index: Its place in the log, from 0.
        sequence: Its place in its run, from 1.
        claimed: The POSIX time that its writer gave, which is only the writer's word.
        existed_by: The POSIX time by which it provably existed, or None if nobody dated it.
        record_status: What the file holds of its record. `withheld` is a whole record that is left out, and `none` is a
            step that never had one. A `declaration` declares other steps' records erased.
        record: If it is `disclosed`, the record as JSON, with each gap marked `$withheld`.
        erased: If it is `erased`, who declared that, and when.
    """

    checkpoint_id: str
    entry_id: str
    index: int
    sequence: int
    claimed: float
    existed_by: int | None
    record_status: RecordStatus
    record: dict[str, Any] | None
    erased: Erased | None


class ProvenRun(Struct, kw_only=True):
    """One run of a case. Of a `source`, the file may hold only the first checkpoints, and so not its status.

    Attributes:
        run_id: The run's id.
        role: Why the case holds it: it is a `member` of the group, the sender `included` it, or it is a `source` that a
            member forked.
        writer: The name of the key that writes it.
        length: How many checkpoints the log's seal gives it.
        status: The status that closed it, or None if the file shows none.
        deleted: Whether it was closed because its thread was deleted. Then `status` does not say how its work ended.
        forked_from: The id of the checkpoint that it forked, or None.
        branch_count: How many branches the log's index gives it.
        checkpoints: The steps that the file holds, in order.
    """

    run_id: str
    role: Role
    writer: str
    length: int
    status: Status | None
    deleted: bool
    forked_from: str | None
    branch_count: int
    checkpoints: list[Step]


class CheckedQuote(Struct, kw_only=True):
    """What a quote that holds says of an enclave. Bytes are in hex.

    Attributes:
        digest: The quote's digest, by which checkpoints name it.
        platform: Whether it is from Intel TDX or SGX.
        status: The platform's TCB status, such as `UpToDate`.
        advisories: The ids of Intel's security advisories that apply to the platform.
        measurements: The enclave's measurements, by name.
        report_data: The 64 bytes that the enclave had put into the quote.
    """

    digest: str
    platform: Literal["tdx", "sgx"]
    status: str
    advisories: list[str]
    measurements: dict[str, str]
    report_data: str


class AttestedStep(Struct, kw_only=True):
    """A step that an enclave signed.

    Attributes:
        checkpoint_id: The step's checkpoint.
        quote: The digest of the enclave's quote.
        judged_at: The POSIX time at which the quote was found to hold.
        policy: The digest of the policy that the code said it enforced.
        labels: The checkpoint's labels, or None.
        unattested_sources: The entry ids of what it continued, forked or read, and this claim does not cover. It
            inherits their labels.
    """

    checkpoint_id: str
    quote: str
    judged_at: int
    policy: str
    labels: Labels | None
    unattested_sources: list[str]


class Attested(Struct, kw_only=True):
    """What the claim `attested` rests on.

    Attributes:
        test_root: Whether the quotes chain to the trust file's test root, and so prove no real enclave.
        quotes: The quotes that were checked.
        steps: The steps that an enclave signed.
        notices: How many notices of erasure or deletion no enclave signed.
    """

    test_root: bool
    quotes: list[CheckedQuote]
    steps: list[AttestedStep]
    notices: int


class Verdict(Struct, kw_only=True):
    """The result of a verification that did not fail. Read `outcome` and `summary` first.

    Each of its `claims` is in exactly one of `established` and `not_checked`. Rely only on those that are established.

    The fields from `checkpoint_id` to `writer` are about one entry: a receipt's, or else the checkpoint of a history
    that the caller named, by default its newest. A field that does not apply to the file is None or empty. Times are
    POSIX seconds.

    Attributes:
        outcome: `proved` if the finding holds without trusting the log's operator, and else `operators_word`. The other
            two outcomes are those of errors: see `outcome_of`.
        summary: The first line, in plain words. It names the origin and every gap.
        established: By claim, how it was established.
        not_checked: By claim, why it was not checked.
        gaps: What is not known, and what to add in order to know it.
        warnings: Sentences about things in the file that look wrong, though no claim rests on them.
        kind: What the file proves: one entry (`receipt`), a run (`history`), a run's tip (`latest`), that there is no
            such run (`absence`), or a group of runs (`case`).
        origin: The log's name.
        size: How many entries the log had at the file's head.
        witnesses: The cosignatures that counted: each witness's name in the policy, and its time.
        file_as_of: The time up to which the file's head is known to have been the log's newest, if anyone dated it.
        as_of: For an open run that is `complete`, or a case that is `exhaustive`, the time up to which that holds.
        trust: The fingerprint of the trust file, if one was used.
        run_id: The run that the file is about.
        checkpoint_id: The entry's checkpoint id.
        entry_kind: The entry's kind, such as `checkpoint` or `grant`.
        entry_id: The entry's id.
        index: The entry's place in the log, from 0.
        sequence: The entry's place in its run, from 1.
        writer: The name that the entry gives as its writer's. Only the claim `signed` vouches for it.
        time: When the entry was written, by its writer's word and by proof.
        status: The status that closes the run. From a receipt, None says only that this entry did not close it.
        deleted: Whether the run was closed because its thread was deleted. Then `status` does not say how its work
            ended.
        length: From a history, the run's number of checkpoints.
        forked_from: From a history, the ids of the checkpoints where the run and each ancestor branched, nearest first.
        states: By checkpoint id, what a directory of states holds for it.
        rules: If those states have formats with rules: the `formats`, how many `states` and `transitions` obey them,
            and what was `not_checked`.
        issuer: The did:key that wrapped the receipt as a credential. Anyone can do that, so no claim rests on it.
        group: From a case, its group.
        runs: From a case, its runs, with their steps and records.
        outside_branches: From a case, how many branches of its members lie outside the group, if it lists them.
        records: From a case, what it holds of its members' records.
        attested: From a case for which `attested` is established, what that rests on.
    """

    kind: Kind
    origin: str
    size: int
    run_id: str | None = None
    checkpoint_id: str | None = None
    entry_kind: str | None = None
    entry_id: str | None = None
    index: int | None = None
    sequence: int | None = None
    writer: str | None = None
    status: Status | None = None
    length: int | None = None
    forked_from: list[str] = field(default_factory=list)
    as_of: int | None = None
    established: dict[str, str] = field(default_factory=dict)
    not_checked: dict[str, str] = field(default_factory=dict)
    witnesses: dict[str, int] = field(default_factory=dict)
    states: dict[str, Outcome] = field(default_factory=dict)
    rules: dict[str, Any] = field(default_factory=dict)
    time: Times | None = None
    issuer: str | None = None
    outcome: VerdictOutcome = "operators_word"
    summary: str = ""
    gaps: list[Gap] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    file_as_of: int | None = None
    deleted: bool = False
    trust: str | None = None
    group: str | None = None
    runs: list[ProvenRun] = field(default_factory=list)
    outside_branches: int | None = None
    records: RecordCounts | None = None
    attested: Attested | None = None

    @property
    def claims(self) -> tuple[str, ...]:
        """The claims that this kind of file can have, with `attested` only if the file or the caller raises it."""
        claims = CLAIMS_BY_KIND[self.kind]
        if "attested" in self.established or "attested" in self.not_checked:
            return claims
        return tuple(claim for claim in claims if claim != "attested")
