"""Keys on disk: Go's note-signer format, vkeys, and PEM."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from moorlog.errors import InputError
from moorlog.file_kinds import name_wrong_kind
from moorlog.files import StrPath, read_file, write_new
from moorlog.text import decode_saved
from moorlog.tlog.keys import ED25519_SIGNATURE_BYTES, Algorithm, PublicKey, split_key
from moorlog.tlog.text import to_base64

# `write_new` is defined elsewhere. Programs may import it from here.
__all__ = ["PrivateKey", "holds_private_key", "load_public_key", "write_new"]

# How a key file starts that only says where its key is. `moorlog.signers` reads and writes those.
REFERENCE_START = "OUTSIDE+KEY+"
# A PIN marks a location too, so that a URI with a mistyped scheme is not repeated in an error about a path.
_OUTSIDE_LOCATION = re.compile(r"^\s*(pkcs11|vault):|pin-value=", re.IGNORECASE)
_PRIVATE = "PRIVATE+KEY+"
_GIVE_PUBLIC_HALF = "this is a private key; give its public half, the .pub file"
_PEM_START = "-----BEGIN "
_MAX_FILE_BYTES = 1 << 16
_SEED_BYTES = 32


class PrivateKey:
    """A `Signer` whose key is in memory.

    Get one from `generate` or `load`. `seed` is the secret that the key is derived from.

    Attributes:
        key: Its `PublicKey`.
    """

    def __init__(self, name: str, seed: bytes, algorithm: Algorithm = Algorithm.ED25519) -> None:
        """Derive the key from a 32-byte `seed`. Raises `InputError` for a bad name or seed, and for ECDSA."""
        if len(seed) != _SEED_BYTES or algorithm is Algorithm.ECDSA:
            raise InputError("a private key must be a 32-byte Ed25519 or ML-DSA-44 seed")
        self._seed = seed
        self._sign: Callable[[bytes], bytes]
        if algorithm is Algorithm.ML_DSA_44:
            # `cryptography` is slow to load, so this module imports it only where it is used.
            from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA44PrivateKey

            ml_dsa_key = MLDSA44PrivateKey.from_seed_bytes(seed)
            material = ml_dsa_key.public_key().public_bytes_raw()
            self._sign = ml_dsa_key.sign
        else:
            material, secret = crypto_sign_seed_keypair(seed)
            # libsodium returns the signature followed by the message.
            self._sign = lambda message: crypto_sign(message, secret)[:ED25519_SIGNATURE_BYTES]
        self.key = PublicKey(name, material, algorithm)

    @classmethod
    def generate(cls, name: str, algorithm: Algorithm = Algorithm.ED25519) -> "PrivateKey":
        """Return a new random key with this name.

        The default `algorithm`, Ed25519, is the one that signs entries.
        """
        return cls(name, os.urandom(_SEED_BYTES), algorithm)

    @classmethod
    def load(cls, path: StrPath, *, name: str | None = None, password: str | None = None) -> "PrivateKey":
        """Read a note-signer or PEM file. PEM holds no name, so it gets `name`, or else the file's stem.

        `password` opens an encrypted PEM file. Raises `InputError` if the file holds no usable key.
        """
        return cls.parse(read_key_file(path), path, name=name, password=password)

    @classmethod
    def parse(
        cls,
        data: bytes,
        path: StrPath,
        *,
        name: str | None = None,
        password: str | None = None,
        algorithm: Algorithm = Algorithm.ED25519,
    ) -> "PrivateKey":
        """Do as `load` does, with the bytes that were read from `path`. A PEM key gets the type `algorithm`."""
        try:
            text = decode_saved(data).strip()
            if _PEM_START in text:
                return cls(name or Path(path).stem, _pem_seed(text, password), algorithm)
            return cls._from_note_signer(text)
        except InputError as error:
            failure = InputError(f"{os.fspath(path)}: {error}", error.code)
            raise name_wrong_kind(failure, data, "private key", path=path) from error

    @classmethod
    def _from_note_signer(cls, text: str) -> "PrivateKey":
        """Read `PRIVATE+KEY+name+id+base64`. Raises `InputError` if it is malformed or has the wrong id."""
        if text.startswith(REFERENCE_START):
            raise InputError("this refers to a key in a token or in Vault, which `moorlog.open_key` opens")
        if not text.startswith(_PRIVATE):
            raise InputError(f"not a private key, which starts with {_PRIVATE} or is PEM")
        name, key_id, algorithm, seed = split_key(text.removeprefix(_PRIVATE))
        signer = cls(name, seed, algorithm)
        if signer.key.id.hex() != key_id:
            raise InputError("the key's id does not match the rest of it; the file was altered")
        return signer

    def save(self, path: StrPath) -> None:
        """Write the key durably, readable by its owner alone. An existing file is never replaced."""
        encoded = to_base64(bytes([self.key.algorithm]) + self._seed)
        text = f"{_PRIVATE}{self.key.label}+{encoded}\n"
        write_new(path, text.encode(), 0o600)

    def sign(self, message: bytes) -> bytes:
        """Return the raw signature over `message`."""
        return self._sign(message)

    def __repr__(self) -> str:
        return f"<PrivateKey {self.key.label!r}>"


def is_outside_location(source: StrPath) -> bool:
    """Return whether `source` is meant as a PKCS#11 URI or a key in Vault. It may hold a PIN, so never show it."""
    return _OUTSIDE_LOCATION.search(os.fspath(source)) is not None


def read_key_file(path: StrPath) -> bytes:
    """Return the bytes of a key file. Raises `InputError` if it cannot be read."""
    # An error about a path repeats the path, so a secret that is given in its place is refused first.
    if _has_private_key_marker(path):
        raise InputError("this is a private key itself; give the path of a file that holds it")
    if is_outside_location(path):
        raise InputError("this is a key in a token or in Vault, which `moorlog.open_key` opens")
    return read_file(path, "key file", _MAX_FILE_BYTES)


def load_public_key(source: PublicKey | StrPath, name: str | None = None) -> PublicKey:
    """Return the key that `source` gives: a key, a vkey, or the path of a file with a vkey or a PEM public key.

    A PEM key is named as in `PrivateKey.load`. Raises `InputError` for anything else, a private key included.
    """
    if isinstance(source, PublicKey):
        return source
    if _has_private_key_marker(source):
        raise InputError(_GIVE_PUBLIC_HALF)
    # Text that reads as a vkey is one: a file of that name must not be able to stand in for it.
    if isinstance(source, str) and source.count("+") >= 2:
        try:
            return PublicKey.parse(source.strip())
        except InputError:
            if not os.path.isfile(source):  # noqa: PTH113 - Path.is_file raises on an overlong name
                raise
    if is_outside_location(source):
        raise InputError("this is where a private key is; give its vkey, which `moorlog keygen --from` prints")
    data = read_file(source, "public key", _MAX_FILE_BYTES)
    try:
        text = decode_saved(data).strip()
        if _PEM_START in text:
            return PublicKey(name or Path(source).stem, _pem_public(text))
        return PublicKey.parse(text)
    except InputError as error:
        failure = InputError(f"{os.fspath(source)}: {error}")
        name_wrong_kind(failure, data, "public key", path=source)
        if failure.details.get("looks_like") == "private key":
            failure.args = (f"{os.fspath(source)}: {_GIVE_PUBLIC_HALF}",)
        raise failure from error


def holds_private_key(path: Path) -> bool:
    """Return whether `path` is a file that looks like a private key, in either format, or refers to one."""
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        return False
    text = decode_saved(path.read_bytes(), "replace")
    return _has_private_key_marker(text) or text.startswith(REFERENCE_START)


def _has_private_key_marker(text_or_path: StrPath) -> bool:
    text = os.fspath(text_or_path)
    return _PRIVATE in text or "PRIVATE KEY-----" in text


def _pem_bytes(text: str) -> bytes:
    """Return PEM without the blank lines and indentation that pasting adds."""
    lines = [line.strip() for line in text.split("\n")]
    return "".join(f"{line}\n" for line in lines if line).encode()


def _pem_seed(text: str, password: str | None) -> bytes:
    """Return the seed of a PEM Ed25519 private key. Raises `InputError` if it is not one, or cannot be decrypted."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    encrypted = "ENCRYPTED" in text
    if encrypted and not password:
        raise InputError(
            "the key is encrypted; set MOORLOG_KEY_PASSWORD, or in Python use PrivateKey.load(path, password=...)",
            "password_needed",
        )
    try:
        passphrase = password.encode() if encrypted and password else None
        key = load_pem_private_key(_pem_bytes(text), passphrase)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        # The cause is dropped, because it may quote a part of the key or of the password.
        problem = "wrong password" if encrypted else "not a readable PEM private key"
        raise InputError(problem) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError("not an Ed25519 key; make one with `openssl genpkey -algorithm ed25519`")
    return key.private_bytes_raw()


def _pem_public(text: str) -> bytes:
    """Return the raw bytes of a PEM Ed25519 public key. Raises `InputError` if it is not one."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(_pem_bytes(text))
    except (ValueError, UnsupportedAlgorithm):
        # The cause is dropped, because the file may be a private key, and the cause may quote a part of it.
        raise InputError("not a PEM public key; `openssl pkey -pubout` makes one") from None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError("not an Ed25519 key")
    return key.public_bytes_raw()
