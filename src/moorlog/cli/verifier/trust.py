"""`moorlog trust`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.errors import InputError
from moorlog.evidence.computation import optional_digest
from moorlog.parties.quorums import quorum_in_words
from moorlog.text import decode_saved
from moorlog.tlog.policy import Policy
from moorlog.verify.attestation.pins import EnclavePins
from moorlog.verify.trust import MAX_TRUST_BYTES, Trust


def trust(
    file: Annotated[Path | None, Argument(help="A trust file to show, in place of making one.")] = None,
    policy: Annotated[Path | None, Option(envvar="MOORLOG_POLICY", help="The log and witnesses to trust.")] = None,
    owner: Annotated[
        list[str] | None, Option(metavar="VKEY", help="The log's first owner, whose key signed its first entry.")
    ] = None,
    auditor: Annotated[
        list[Path] | None, Option(metavar="FILE", help="An auditor's signed statement. Repeatable.")
    ] = None,
    origin: Annotated[list[str] | None, Option(help="The log, if the policy lists several.")] = None,
    enclave: Annotated[
        list[str] | None,
        Option(metavar="PIN", help="Demand this enclave, as `moorlog attestation` prints it. Repeatable."),
    ] = None,
    tcb_status: Annotated[
        list[str] | None, Option(metavar="STATUS", help="A TCB status to allow besides UpToDate. Repeatable.")
    ] = None,
    enclave_policy: Annotated[
        list[str] | None,
        Option(metavar="FILE|DIGEST", help="A policy that the enclave may enforce. Repeatable."),
    ] = None,
    test_root: Annotated[Path | None, Option(help="A certificate to stand in for Intel's root, in tests.")] = None,
    out: Annotated[Path | None, Option(help="The trust file to write.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Make a trust file, which says whose keys a verifier relies on, or show one with its fingerprint."""
    if file is not None:
        if owner or auditor or origin or out or enclave or tcb_status or enclave_policy or test_root:
            raise InputError("give a trust file to show, or the flags to make one, and not both")
        show_trust(_load(file), as_json)
        return

    owner_key = options.only(owner, "--owner")
    if policy is None or owner_key is None or out is None:
        raise InputError("making a trust file takes --policy, --owner and --out; to show one, give only its name")
    statements = auditor or []
    policies = enclave_policy or []
    if output.destination(out, inputs=[policy, owner_key, *statements, *policies, test_root]) is None:
        raise InputError("--out must be a file, since the fingerprint goes to stdout")
    pinned_origin = options.only(origin, "--origin")
    made = Trust.make(
        Policy.load(policy),
        owner=owner_key,
        auditors=statements,
        origin=pinned_origin,
        enclaves=enclave or [],
        tcb_statuses=tcb_status or [],
        enclave_policies=[_policy_digest(given) for given in policies],
        test_root=test_root,
    )
    output.write_result(bytes(made), out)
    show_trust(made, as_json)


def _policy_digest(given: str) -> str:
    """Return the digest that `moorlog anchor --run-policy` would log for the same value."""
    return optional_digest(options.parse_digest(given, "--enclave-policy")) or ""


def _load(file: Path) -> Trust:
    if str(file) == "-":
        return Trust(decode_saved(options.read_input(file, "trust file", MAX_TRUST_BYTES)))
    return Trust.load(file)


def trust_facts(pinned: Trust) -> dict[str, object]:
    """Return what a trust file pins, for `--json`."""
    return {
        "ok": True,
        "fingerprint": pinned.fingerprint,
        "origin": pinned.origin,
        "owner": str(pinned.owner),
        "auditors": [str(key) for key in pinned.auditors],
        "policy": pinned.policy.text,
        **_enclave_facts(pinned.enclave_pins),
    }


def show_trust(pinned: Trust, as_json: bool = False) -> None:
    """Print what a trust file pins, and warn of what it leaves to the operator's word."""
    witnesses = [witness.key for witness in pinned.policy.witnesses.values()]
    if as_json:
        output.print_json(trust_facts(pinned))
    else:
        output.table(
            [
                ("log", pinned.origin),
                ("owner", pinned.owner.label),
                ("witnesses", ", ".join(key.name for key in witnesses) or "none"),
                ("quorum", quorum_in_words(pinned.policy)),
                ("auditors", ", ".join(key.name for key in pinned.auditors) or "none"),
                *_enclave_rows(pinned.enclave_pins),
                ("fingerprint", pinned.fingerprint),
            ]
        )
    if not pinned.auditors:
        output.notice("warning", "it names no auditor, so that a run is complete or absent stays the operator's word")
    if not pinned.auditors and pinned.policy.quorum is None:
        output.notice("warning", "it asks for no witnesses, so the operator could show different logs to each reader")
    if pinned.enclave_pins is not None and pinned.enclave_pins.test_root is not None:
        output.notice("warning", "it names a TEST ROOT in place of Intel's, so it proves no real enclave")


def _enclave_facts(pins: EnclavePins | None) -> dict[str, object]:
    if pins is None:
        return {}
    return {
        "enclaves": [str(pin) for pin in pins.enclaves],
        "tcb_statuses": pins.tcb_statuses,
        "enclave_policies": pins.policies,
        "test_root": pins.test_root is not None,
    }


def _enclave_rows(pins: EnclavePins | None) -> list[tuple[str, str]]:
    if pins is None:
        return []
    rows = []
    for pin in pins.enclaves:
        rows.append(("enclave", pin.platform))
        rows += [(f"  {name}", value) for name, value in pin.measurements.items()]
    return [
        *rows,
        ("TCB statuses", ", ".join(pins.tcb_statuses)),
        ("enclave policies", ", ".join(pins.policies) or "any"),
        ("root", "Intel's" if pins.test_root is None else "a TEST ROOT"),
    ]
