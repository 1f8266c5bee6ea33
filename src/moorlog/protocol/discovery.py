"""What a domain publishes about its log: a description, a `did:web` document and a DNS record."""

import re
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec

from moorlog.errors import InputError
from moorlog.tlog.keys import Algorithm, PublicKey
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import to_base64url

DESCRIPTION_PATH = ".well-known/moorlog.json"
DESCRIPTION_FORMAT = "moorlog/description/v1"
DID_PATH = ".well-known/did.json"
RECORD_VERSION = "v=moorlog1"
HTTPS_PORT = 443

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = re.compile(rf"(?:{_LABEL}\.)*(?=[a-z]){_LABEL}")
_LONGEST_DOMAIN = 253 - len("_moorlog.")
_URL = re.compile(r"https://[A-Za-z0-9.:\[\]-]{1,260}(?:/[!-~]{0,1024})?")


class Site(NamedTuple):
    """A domain in lower-case ASCII, and the port of its HTTPS server."""

    domain: str
    port: int = HTTPS_PORT

    @classmethod
    def parse(cls, text: str, port: int | None = None) -> "Site":
        """Read `DOMAIN` or `DOMAIN:PORT`. Raises `InputError` if it is neither, or names a port other than `port`."""
        domain, colon, digits = text.partition(":")
        domain = domain.lower().removesuffix(".")
        is_domain = text.isascii() and len(domain) <= _LONGEST_DOMAIN and _DOMAIN.fullmatch(domain) is not None
        has_bad_port = colon != "" and re.fullmatch("[0-9]{1,5}", digits) is None
        if not is_domain or has_bad_port:
            raise InputError(
                f"{text[:100]!r} is not a domain such as example.com; give no scheme, path or IP address, and spell "
                "an international name with xn--"
            )
        if colon:
            if port is not None and port != int(digits):
                raise InputError("two different ports are given")
            port = int(digits)
        elif port is None:
            port = HTTPS_PORT
        if not 0 < port <= 65_535:
            raise InputError("a port is a number from 1 to 65535")
        return cls(domain, port)

    @property
    def url(self) -> str:
        return f"https://{self}"

    @property
    def did(self) -> str:
        """The site's `did:web` identifier."""
        return f"did:web:{str(self).replace(':', '%3A')}"

    @property
    def record_name(self) -> str:
        """The DNS name that holds the TXT record."""
        return f"_moorlog.{self.domain}."

    def __str__(self) -> str:
        return self.domain if self.port == HTTPS_PORT else f"{self.domain}:{self.port}"


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """A log's keys, witnesses and quorum, as a C2SP tlog-policy with no URLs or comments, and where it is served."""

    format: Literal["moorlog/description/v1"]
    origin: str
    url: str
    policy: str

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url):
            raise InputError(f"the log's URL must be like https://example.com/log, not {self.url[:100]!r}")

    @classmethod
    def of(cls, policy: Policy, origin: str, url: str) -> "Description":
        """Describe the log that the policy lists as `origin`, served at `url`."""
        return cls(format="moorlog/description/v1", origin=origin, url=url, policy=policy.public_text(origin))

    @property
    def record(self) -> str:
        """The text of the TXT record."""
        return f"{RECORD_VERSION} policy={sha256(self.policy.encode()).hexdigest()}"

    def did_document(self, site: Site) -> dict[str, Any]:
        """Return the DID document. The log's Ed25519 keys sign only heads, so it lists them with no DID role."""
        methods = [
            {
                "id": f"{site.did}#{key.id.hex()}",
                "type": "JsonWebKey",
                "controller": site.did,
                "publicKeyJwk": _jwk(key),
            }
            for key in Policy(self.policy).log_keys(self.origin)
            if key.algorithm is Algorithm.ED25519
        ]
        return {
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/jwk/v1"],
            "id": site.did,
            "verificationMethod": methods,
            "service": [{"id": f"{site.did}#log", "type": "TransparencyLog", "serviceEndpoint": self.url}],
        }


def _jwk(key: PublicKey) -> dict[str, str]:
    """An Ed25519 public key as a JSON Web Key (RFC 8037, section 2)."""
    return {"kty": "OKP", "crv": "Ed25519", "x": to_base64url(key.material)}
