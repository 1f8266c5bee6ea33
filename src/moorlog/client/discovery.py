"""Asking a domain which log is its own. The domain may lie, so the result is a policy for a person to review."""

from contextlib import closing
from typing import Any, TypeVar

import msgspec

from moorlog.client.dns import SiteResolver
from moorlog.client.http import Http
from moorlog.errors import InputError, Unavailable, Unsupported, VerificationError
from moorlog.evidence.canonical import read_json
from moorlog.files import StrPath
from moorlog.protocol.discovery import DESCRIPTION_FORMAT, DESCRIPTION_PATH, DID_PATH, RECORD_VERSION, Description, Site
from moorlog.text import decode_saved, is_later_format
from moorlog.tlog.head import MAX_HEAD_BYTES, Head
from moorlog.tlog.policy import Policy

T = TypeVar("T")
_MAX_DOCUMENT_BYTES = 1 << 19


class Discovery(msgspec.Struct, frozen=True):
    """What a domain publishes about its log.

    `policy` is the text of a policy file. Its comments repeat `sources`, which all agreed, and `warnings`.
    """

    origin: str
    url: str
    policy: str
    sources: list[str]
    warnings: list[str]


class _Findings(msgspec.Struct):
    """What the checks have found so far."""

    sources: list[str]
    warnings: list[str] = []
    disagreements: list[str] = []


class _Method(msgspec.Struct):
    publicKeyJwk: dict[str, Any] = {}


class _Service(msgspec.Struct):
    type: Any
    serviceEndpoint: Any


class _DidDocument(msgspec.Struct):
    id: str
    verificationMethod: list[_Method] = []
    service: list[_Service] = []


def discover(
    domain: str,
    *,
    port: int | None = None,
    dns_server: str | None = None,
    ca: StrPath | None = None,
    record: bool = True,
    timeout: float = 10,
) -> Discovery:
    """Read what a domain publishes. If its sources disagree, raise `VerificationError`, which lists every way.

    Raise `Unsupported` if the description or the TXT record is of a later format.
    Without `record`, the TXT record is not read. No host but the domain's is contacted, and no redirect followed.
    """
    site = Site.parse(domain, port)
    resolver = SiteResolver(site, dns_server, ca, timeout)
    findings = _Findings(sources=[f"{site.url}/{DESCRIPTION_PATH}", site.did])
    with closing(resolver.https()) as http:
        description = _fetch_document(http, DESCRIPTION_PATH, Description, timeout)
        policy = _parse_policy(description)
        did_document = _fetch_document(http, DID_PATH, _DidDocument, timeout)
        _check_did_document(did_document, description, site, findings)
        _check_head(http, description, policy, site, timeout, findings)
    if record:
        _check_txt_records(resolver.txt_records(), description, site, findings)
    else:
        findings.warnings.append("the TXT record was not read, so all of this comes from one web server")
    if findings.disagreements:
        lines = [f"what {site} publishes does not agree:", *findings.disagreements]
        error = VerificationError("\n".join(lines), "disagreement")
        error.details["disagreements"] = findings.disagreements
        raise error
    origin = description.origin
    if not _is_under(origin, site.domain):
        findings.warnings.append(f"the origin {origin} is not a name under {site.domain}; it may be someone else's")
    if policy.quorum is None:
        findings.warnings.append("it asks for no witnesses, so the log could show each verifier a different history")
    policy_text = _policy_for_review(description, findings)
    return Discovery(origin, description.url, policy_text, findings.sources, findings.warnings)


def _fetch(http: Http, path: str, limit: int, timeout: float) -> bytes:
    response = http.request(path, limit=limit, timeout=timeout)
    if response.status == 200:
        return response.body
    message = f"{http.name}/{path} answered {response.summary}"
    if 300 <= response.status < 400:
        message += ", and a redirect is not followed"
    raise Unavailable(message, "not_published")


def _fetch_document(http: Http, path: str, kind: type[T], timeout: float) -> T:
    body = _fetch(http, path, _MAX_DOCUMENT_BYTES, timeout)
    try:
        document = read_json(decode_saved(body))
        if isinstance(document, dict) and is_later_format(document.get("format"), DESCRIPTION_FORMAT):
            raise Unsupported(f"{http.name}/{path} has the format {document['format']!r}; upgrade moorlog")
        return msgspec.convert(document, kind)
    except Unsupported:
        raise
    except (InputError, msgspec.ValidationError) as error:
        raise VerificationError(f"{http.name}/{path} is malformed: {str(error)[:300]}", "malformed") from error


def _parse_policy(description: Description) -> Policy:
    """What a reviewer is shown must be all there is: no comments, no URLs, no other log, nothing invisible."""
    try:
        policy = Policy(description.policy)
        if not policy.log_keys(description.origin):
            raise InputError(f"it has no key for the origin {description.origin[:255]!r}")
        if description.policy != policy.public_text(description.origin):
            raise InputError("it must list this log alone, with no comments or URLs, as `moorlog advertise` writes it")
        if not description.policy.replace("\n", "").isprintable():
            raise InputError("it holds characters that cannot be shown")
    except InputError as error:
        raise VerificationError(f"the policy in {DESCRIPTION_PATH} is malformed: {error}", "malformed") from error
    return policy


def _check_did_document(published: _DidDocument, description: Description, site: Site, findings: _Findings) -> None:
    """The DID document must name the same site, keys and URL as the description."""
    expected = msgspec.convert(description.did_document(site), _DidDocument)
    if published.id != expected.id:
        findings.disagreements.append(f"the DID document is that of {published.id[:300]!r}, not {expected.id}")
    published_keys = _keys_in(published)
    expected_keys = _keys_in(expected)
    if published_keys != expected_keys:
        findings.disagreements.append(
            f"the DID document has the keys {published_keys}, and the description {expected_keys}"
        )
    log_service = expected.service[0]
    endpoints = [service.serviceEndpoint for service in published.service if service.type == log_service.type]
    if endpoints != [description.url]:
        findings.disagreements.append(
            f"the DID document puts the log at {str(endpoints)[:300]}, and the description at {description.url}"
        )


def _keys_in(document: _DidDocument) -> list[str]:
    keys = []
    for method in document.verificationMethod:
        parts = [str(method.publicKeyJwk.get(name))[:64] for name in ("kty", "crv", "x")]
        keys.append(" ".join(parts))
    return sorted(keys)


def _check_head(
    http: Http, description: Description, policy: Policy, site: Site, timeout: float, findings: _Findings
) -> None:
    """The log must sign with the described keys. It is asked only if it is on the site itself."""
    is_on_site = f"{description.url}/".startswith(f"{site.url}/")
    if not is_on_site:
        findings.warnings.append(
            f"the log is at {description.url}, which was not asked whether it signs with these keys"
        )
        return
    findings.sources.append("the log's newest head")
    log_path = description.url.removeprefix(site.url).strip("/")
    note = _fetch(http, f"{log_path}/v1/head".lstrip("/"), MAX_HEAD_BYTES, timeout)
    try:
        Head(note, policy)
    except (InputError, VerificationError) as error:
        findings.disagreements.append(f"the log's newest head does not fit the description: {error}")


def _check_txt_records(records: list[str], description: Description, site: Site, findings: _Findings) -> None:
    """One TXT record must hold the hash of the described policy. Records of other programs are ignored."""
    findings.sources.append(f"the TXT record of {site.record_name}")
    moorlog_records = set()
    has_later_record = False
    for text in records:
        words = text.lower().split()
        if words and words[0] == RECORD_VERSION:
            moorlog_records.add(" ".join(words))
        elif words and is_later_format(words[0], RECORD_VERSION):
            has_later_record = True
    if has_later_record and not moorlog_records:
        # A disagreement that has been found stands, whatever the record says.
        if findings.disagreements:
            return
        raise Unsupported(f"the TXT record of {site.record_name} is of a later format; upgrade moorlog")
    others = ", ".join(repr(text[:100]) for text in sorted(moorlog_records - {description.record}))
    if not moorlog_records:
        findings.disagreements.append(
            f"{site.record_name} has no TXT record that starts with {RECORD_VERSION}; --no-record goes without it"
        )
    elif description.record not in moorlog_records:
        findings.disagreements.append(
            f"the TXT record is {others}, and the description's keys and witnesses give {description.record!r}"
        )
    elif others:
        findings.warnings.append(
            f"DNS also vouches for another policy, as it may while keys or witnesses change: {others}"
        )


def _is_under(origin: str, domain: str) -> bool:
    host = origin.partition("/")[0].lower()
    return host == domain or host.endswith(f".{domain}")


def _policy_for_review(description: Description, findings: _Findings) -> str:
    """The described policy, with the log's URL, below comments on where it came from."""
    lines = [
        "# Review this before you rely on it. It is the domain's word: confirm the log's key with its operator,",
        "# and each witness's key with that witness. Keep only witnesses that you know to be independent of the log.",
    ]
    lines += [f"# Source: {source}" for source in findings.sources]
    lines += [f"# Warning: {warning}" for warning in findings.warnings]
    for line in description.policy.split("\n"):
        if line.startswith("log "):
            lines.append(f"{line} {description.url}")
        else:
            lines.append(line)
    return "\n".join(lines)
