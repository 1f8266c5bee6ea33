"""The two envelopes of VC-JOSE-COSE: a compact JWS (RFC 7515), and a COSE_Sign1 (RFC 9052, section 4.2).

The libraries do the framing and our own keys the arithmetic, so that any `Signer` can issue, and Ed25519 is checked
here as it is everywhere else. A header must be exactly ours, since any other member could assert something.
"""

from contextlib import suppress
from typing import Any

from moorlog.errors import InputError, VerificationError, missing_extra
from moorlog.text import decode_saved, is_white_space
from moorlog.tlog.keys import PublicKey, Signer
from moorlog.verify.credential_file import COSE_MAGIC
from moorlog.verify.credential_file.did_key import key_id, key_of

try:
    import cbor2
    import cwt
    import jwt
    from cwt.cose_key_interface import COSEKeyInterface
    from jwt.algorithms import OKPAlgorithm
except ImportError as error:
    raise missing_extra("credentials") from error

# The labels in a COSE header (RFC 9052, section 3.1, and RFC 9596 for `typ`).
_ALG = 1
_CONTENT_TYPE = 3
_KID = 4
_TYP = 16
# The labels in a COSE key (RFC 9052, section 7.1).
_KEY_TYPE = 1
_KEY_ID = 2
_KEY_ALG = 3

_EDDSA = -8
_SIGN1_TAG = 18


def _forged() -> VerificationError:
    return VerificationError("the credential's signature is not its issuer's; it was altered", "bad_credential")


class _EdDSA(OKPAlgorithm):
    """Lets PyJWT sign with a `Signer`, and verify with a `PublicKey`."""

    def prepare_key(self, key: Any) -> Any:
        return key

    def sign(self, msg: Any, key: Any) -> bytes:
        signer: Signer = key
        return signer.sign(msg)

    def verify(self, msg: Any, key: Any, sig: Any) -> bool:
        public: PublicKey = key
        return public.verifies(msg, sig)


_JWS: Any = jwt.PyJWS(algorithms=[])
_JWS.register_algorithm("EdDSA", _EdDSA())


def _jose_header(key: PublicKey) -> dict[str, str]:
    return {"alg": "EdDSA", "cty": "vc", "kid": key_id(key), "typ": "vc+jwt"}


def seal_jwt(payload: bytes, signer: Signer) -> bytes:
    """Return the payload, signed, as a compact JWS."""
    token: str = _JWS.encode(payload, signer, "EdDSA", _jose_header(signer.key))
    return token.encode()


def open_jwt(data: bytes) -> tuple[bytes, PublicKey]:
    """Return the payload of a compact JWS, and the key that signed it.

    Raise `VerificationError` if the signature fails, and `InputError` if the envelope is malformed.
    """
    # An editor or a mail program may have wrapped the line.
    token = "".join(decode_saved(data).split())
    try:
        header = _JWS.get_unverified_header(token)
        key = key_of(header.get("kid"))
        if header != _jose_header(key):
            raise InputError("its header must hold `alg` EdDSA, `cty` vc, `kid` and `typ` vc+jwt, and no more")
        return _JWS.decode(token, key, ["EdDSA"]), key
    except jwt.InvalidSignatureError as error:
        raise _forged() from error
    except (jwt.PyJWTError, RecursionError) as error:
        raise InputError(f"it is not a whole JWT ({error})") from error


class _CoseKey(COSEKeyInterface):
    """Lets cwt sign with a `Signer`, and verify with a `PublicKey`. `header` is the protected header."""

    def __init__(self, key: PublicKey, signer: Signer | None = None) -> None:
        super().__init__({_KEY_TYPE: "OKP", _KEY_ID: key_id(key).encode(), _KEY_ALG: _EDDSA})
        self._public = key
        self._signer = signer
        self.header = {_ALG: _EDDSA, _CONTENT_TYPE: "application/vc", _KID: self.kid, _TYP: "application/vc+cose"}

    def sign(self, msg: bytes) -> bytes:
        assert self._signer
        return self._signer.sign(msg)

    def verify(self, msg: bytes, sig: bytes) -> None:
        if not self._public.verifies(msg, sig):
            raise _forged()


def seal_cose(payload: bytes, signer: Signer) -> bytes:
    """Return the payload, signed, as a COSE_Sign1."""
    key = _CoseKey(signer.key, signer)
    return cwt.COSE().encode(payload, key, protected=key.header)


def open_cose(data: bytes) -> tuple[bytes, PublicKey]:
    """Return the payload of a COSE_Sign1, and the key that signed it.

    Raise `VerificationError` if the signature fails, and `InputError` if the envelope is malformed.
    """
    message = _decode_cbor(data)
    match message:
        case cbor2.CBORTag(value=[bytes(protected), _, bytes(payload), bytes(signature)]):
            header = _decode_cbor(protected)
        case _:
            raise InputError("it is not a COSE_Sign1 with a payload")
    key = key_of(_cose_kid(header))
    cose_key = _CoseKey(key)
    if protected != cbor2.dumps(cose_key.header):
        raise InputError("its protected header must hold EdDSA, its content type, `kid` and `typ`, and no more")
    expected = cbor2.dumps(cbor2.CBORTag(_SIGN1_TAG, [protected, {}, payload, signature]))
    if not data.startswith(expected) or not is_white_space(data[len(expected) :]):
        raise InputError("it holds something that its signature does not cover")
    return cwt.COSE().decode(message, cose_key), key


def unchecked_payload(data: bytes) -> bytes:
    """Return what either envelope holds, whatever its header and signature are, or nothing if it is malformed."""
    with suppress(InputError, ValueError):
        if not data.startswith(COSE_MAGIC):
            _, encoded, _ = "".join(decode_saved(data).split()).split(".")
            return jwt.utils.base64url_decode(encoded)
        match _decode_cbor(data):
            case cbor2.CBORTag(value=[_, _, bytes(payload), _]):
                return payload
    return b""


def _cose_kid(header: object) -> str | None:
    """Return the `kid` in a COSE header as text, or None if it has none."""
    if not isinstance(header, dict):
        return None
    kid = header.get(_KID)
    if not isinstance(kid, bytes):
        return None
    return kid.decode(errors="replace")


def _decode_cbor(data: bytes) -> Any:
    try:
        return cbor2.loads(data)
    except Exception as error:  # The decoders of CBOR's tags raise what they like.
        raise InputError(f"it is not whole CBOR ({str(error)[:200]})") from error
