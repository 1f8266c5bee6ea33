"""Public keys in their vkey form (C2SP signed-note, "Verifier keys"), and the protocol for signing."""

import enum
import hashlib
import re
from typing import Protocol

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from moorlog.errors import InputError
from moorlog.tlog.text import from_base64, to_base64

MAX_NAME_BYTES = 255
_NOT_IN_NAMES = re.compile(r"[\s+\x00-\x1f\ud800-\udfff]")


class Algorithm(enum.IntEnum):
    """The byte that gives a key's type (C2SP signed-note, "Signature types")."""

    ED25519 = 1
    ECDSA = 2
    ED25519_COSIGNATURE = 4
    ML_DSA_44 = 6


# An ECDSA key is DER, and has no fixed length.
_KEY_BYTES = {Algorithm.ED25519: 32, Algorithm.ED25519_COSIGNATURE: 32, Algorithm.ML_DSA_44: 1312}
ED25519_SIGNATURE_BYTES = 64
_CURVES = ("secp256r1", "secp384r1", "secp521r1")


def check_any_name(name: str) -> None:
    """Raise `InputError` unless `name` can name a key (C2SP signed-note, "Format").

    This sets no limit on its length, since another party's key may have a longer name than ours can.
    """
    if not name or _NOT_IN_NAMES.search(name):
        raise InputError(f"{name[:80]!r} cannot name a key: use text with no spaces, '+' or control codes")


def check_name(name: str) -> None:
    """Raise `InputError` unless `name` can name a key and takes at most `MAX_NAME_BYTES`."""
    check_any_name(name)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"a key's name, like an origin, is limited to {MAX_NAME_BYTES} bytes")


def split_key(text: str) -> tuple[str, str, Algorithm, bytes]:
    """Split `name+id+base64`, the shape that public and private keys share.

    Returns the name, the id in lower-case hex, the type and the key's bytes. The id is not checked.
    Raises `InputError` if the shape is wrong or the type is unknown.
    """
    parts = text.split("+", 2)
    if len(parts) != 3:
        raise InputError("a key has the form name+id+base64")
    name, key_id, encoded = parts
    data = from_base64(encoded, "the key")
    try:
        algorithm = Algorithm(data[0])
    except (IndexError, ValueError) as error:
        raise InputError(f"the key's signature type 0x{data[:1].hex()} is not supported") from error
    return name, key_id.lower(), algorithm, data[1:]


def _key_id(name: str, material: bytes, algorithm: Algorithm) -> bytes:
    """Return a key's four-byte id (C2SP signed-note, "Signatures" and "Signature types")."""
    if algorithm is Algorithm.ECDSA:
        return hashlib.sha256(material).digest()[:4]
    return hashlib.sha256(name.encode() + b"\n" + bytes([algorithm]) + material).digest()[:4]


class PublicKey:
    """A named key that checks signatures. `str(key)` is its vkey.

    Get one from `parse`. `material` is the key's raw bytes.

    Attributes:
        name: The key's name.
    """

    __slots__ = ("algorithm", "id", "material", "name")

    def __init__(self, name: str, material: bytes, algorithm: Algorithm = Algorithm.ED25519) -> None:
        """`material` is the raw public key, or DER for ECDSA. Raises `InputError` for a bad name or length."""
        check_name(name)
        expected_length = _KEY_BYTES.get(algorithm)
        if expected_length is not None and len(material) != expected_length:
            raise InputError(f"an {algorithm.name} key is {expected_length} bytes, not {len(material)}")
        self.name = name
        self.material = material
        self.algorithm = algorithm
        self.id = _key_id(name, material, algorithm)

    @classmethod
    def parse(cls, vkey: str) -> "PublicKey":
        """Read a vkey. Raises `InputError` if it is malformed, is a private key, or has the wrong id."""
        if vkey.startswith("PRIVATE+KEY+"):
            raise InputError("this is a private key; give its public half, the .pub file")
        name, key_id, algorithm, material = split_key(vkey)
        key = cls(name, material, algorithm)
        if key.id.hex() != key_id:
            raise InputError(f"the id in the key {name!r} does not match the rest of it; copy the key again")
        return key

    @property
    def label(self) -> str:
        """The name and id, which are enough to tell keys apart in a message."""
        return f"{self.name}+{self.id.hex()}"

    def verifies(self, message: bytes, signature: bytes) -> bool:
        """Return whether `signature` is this key's raw signature over `message`. A malformed one is not."""
        if self.algorithm in (Algorithm.ECDSA, Algorithm.ML_DSA_44):
            return self._verifies_with_openssl(message, signature)
        if len(signature) != ED25519_SIGNATURE_BYTES:
            return False
        try:
            crypto_sign_open(signature + message, self.material)
        except BadSignatureError:
            return False
        return True

    def _verifies_with_openssl(self, message: bytes, signature: bytes) -> bool:
        # Imported here because it is slow to load and most verifiers never meet these types.
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec, mldsa

        try:
            if self.algorithm is Algorithm.ML_DSA_44:
                mldsa.MLDSA44PublicKey.from_public_bytes(self.material).verify(signature, message)
                return True
            key = serialization.load_der_public_key(self.material)
            if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _CURVES:
                return False
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return False
        return True

    def __str__(self) -> str:
        return f"{self.label}+{to_base64(bytes([self.algorithm]) + self.material)}"

    def __repr__(self) -> str:
        return f"<PublicKey {self.label!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PublicKey):
            return False
        return self.name == other.name and self.algorithm == other.algorithm and self.material == other.material

    def __hash__(self) -> int:
        return hash(self.id)


class Signer(Protocol):
    """Whatever holds a private key: a file, a KMS or a hardware token."""

    @property
    def key(self) -> PublicKey:
        """The public half of the key."""
        ...

    def sign(self, message: bytes) -> bytes:
        """Return the raw signature over `message`. May be called from several threads."""
        ...
