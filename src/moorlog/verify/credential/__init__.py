"""A receipt wrapped as a W3C Verifiable Credential 2.0, which says nothing that the receipt does not prove."""

from moorlog.errors import missing_extra

try:
    from moorlog.verify.credential.document import issue
    from moorlog.verify.credential.issuer import did_key
except ImportError:
    raise missing_extra("credentials") from None

__all__ = ["did_key", "issue"]
