"""`open_key`: the one function that opens a signing key, wherever it is."""

import os

from moorlog.errors import InputError
from moorlog.files import StrPath
from moorlog.signers import pkcs11_uri, vault_uri
from moorlog.signers.outside import Device, OutsideSigner, ask
from moorlog.text import decode_saved
from moorlog.tlog.keyfile import REFERENCE_START, PrivateKey, is_outside_location, read_key_file
from moorlog.tlog.keys import Algorithm, PublicKey, Signer

_ED25519_TYPES = (Algorithm.ED25519, Algorithm.ED25519_COSIGNATURE)


def open_key(
    source: Signer | StrPath,
    *,
    name: str | None = None,
    password: str | None = None,
    algorithm: Algorithm = Algorithm.ED25519,
) -> Signer:
    """Return the signer that `source` gives: a `Signer`, a key file, a PKCS#11 URI, or `vault:MOUNT/KEY`.

    A key that has no name of its own gets `name` and `algorithm`. Without `name`, it is named after the PEM file's
    stem, the token's object or Vault's key. `password` opens an encrypted PEM file.
    Raises `InputError` if `source` gives no usable key, and `Unavailable` if a token or Vault cannot be asked for it.
    A key file that refers to an outside key holds its public half, so nothing is asked until it signs.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    location = os.fspath(source)
    if is_outside_location(location):
        if algorithm not in _ED25519_TYPES:
            raise InputError(f"a token or Vault can hold only an Ed25519 key, and not {algorithm.name}")
        device = _device(location)
        material = ask(device, device.public_key)
        return OutsideSigner(PublicKey(name or device.default_name, material, algorithm), device)

    data = read_key_file(location)
    text = decode_saved(data, "replace").strip()
    if not text.startswith(REFERENCE_START):
        return PrivateKey.parse(data, location, name=name, password=password, algorithm=algorithm)
    try:
        return parse_reference(text)
    except InputError as error:
        advice = "; if a later release wrote this file, upgrade moorlog" if error.code == "malformed" else ""
        raise InputError(f"{location}: {error}{advice}", error.code) from error


def parse_reference(text: str) -> OutsideSigner:
    """Return the signer for what `OutsideSigner.save` wrote. Raises `InputError` if it is malformed."""
    words = text.removeprefix(REFERENCE_START).split()
    if len(words) != 2:
        raise InputError("a key reference has two lines: the vkey, and the location")
    vkey, location = words
    return OutsideSigner(PublicKey.parse(vkey), _device(location))


def save_key(signer: Signer, path: StrPath) -> None:
    """Write a file from which `open_key` gives this signer again. An existing file is never replaced.

    For an outside key, the file is a reference, and holds no secret. Raises `InputError` for a caller's own `Signer`.
    """
    if not isinstance(signer, PrivateKey | OutsideSigner):
        raise InputError("this key must be given as a key file, a PKCS#11 URI or a key in Vault")
    signer.save(path)


def _device(location: str) -> Device:
    # The devices are imported here, since each needs its extra.
    location = location.strip()
    if location.lower().startswith(pkcs11_uri.SCHEME):
        uri = pkcs11_uri.Pkcs11Uri.parse(location)
        from moorlog.signers.pkcs11_key import Pkcs11Key

        return Pkcs11Key(uri)
    if location.lower().startswith(vault_uri.SCHEME):
        transit_key = vault_uri.VaultUri.parse(location)
        from moorlog.signers.vault_key import VaultKey

        return VaultKey(transit_key)
    raise InputError(f"the location of an outside key starts with {pkcs11_uri.SCHEME} or {vault_uri.SCHEME}")
