"""An Ed25519 key in a PKCS#11 token, through python-pkcs11."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from moorlog.errors import InputError, missing_extra
from moorlog.process_forks import renew_locks_after_fork
from moorlog.signers.outside import read_secret, signer_unavailable, timeout_seconds
from moorlog.signers.pkcs11_uri import Pkcs11Uri

try:
    import pkcs11
    from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass
except ImportError as error:
    raise missing_extra("pkcs11") from error

_MODULE_VARIABLE = "MOORLOG_PKCS11_MODULE"
_PIN_VARIABLE = "MOORLOG_PKCS11_PIN"
_KEY_BYTES = 32
# Some tokens give the public key bare, and some as a DER octet string, which starts with these bytes.
_OCTET_STRING = bytes([4, _KEY_BYTES])


class _Module:
    """A vendor's library and its sessions. A login belongs to the whole process, so keys on one token share one."""

    def __init__(self, path: str) -> None:
        self.path = path
        # python-pkcs11 starts a library without asking it to be safe for threads.
        self.lock = threading.Lock()
        self.sessions: dict[int, Any] = {}
        # By slot, the PINs that were refused. A token locks itself after a few, so none is tried twice.
        self.wrong_pins: set[tuple[int, str]] = set()
        # The process in which the library and its sessions work. None after a failure.
        self.started_in: int | None = None
        self._library: Any = None
        renew_locks_after_fork(self)

    def library(self) -> Any:
        """Return the library. After a fork or a failure, it is started again, which ends its sessions."""
        if self.started_in != os.getpid():
            self.sessions = {}
            if self._library is not None:
                with suppress(pkcs11.PKCS11Error):
                    self._library.finalize()
            self._library = pkcs11.lib(self.path)
            self._library.initialize()
            self.started_in = os.getpid()
        return self._library


_modules: dict[str, _Module] = {}


class Pkcs11Key:
    """A `Device` for the key that a URI names. It connects when it is used, and again after a failure."""

    def __init__(self, uri: Pkcs11Uri) -> None:
        self._uri = uri
        self.location = str(uri)
        self.default_name = uri.text("object") or uri.attributes.get("id", b"").hex()

    def public_key(self) -> bytes:
        point = self._use_key(ObjectClass.PUBLIC_KEY, lambda key: key[Attribute.EC_POINT])
        if len(point) != _KEY_BYTES:
            point = point.removeprefix(_OCTET_STRING)
        if len(point) != _KEY_BYTES:
            raise InputError(f"{self.location} is not an Ed25519 key")
        return point

    def sign(self, message: bytes) -> bytes:
        return self._use_key(ObjectClass.PRIVATE_KEY, lambda key: key.sign(message, mechanism=Mechanism.EDDSA))

    def _use_key(self, half: ObjectClass, action: Callable[[Any], bytes]) -> bytes:
        """Return what `action` gets from one half of the key pair. The token's errors become `Unavailable`.

        A session can go stale, and SoftHSM can fail while another process logs in. So a failure gets one more try.
        """

        def attempt() -> bytes:
            with self._session() as session:
                return bytes(action(self._find_key(session, half)))

        with suppress(pkcs11.PKCS11Error):
            return attempt()
        try:
            return attempt()
        except pkcs11.PKCS11Error as error:
            raise signer_unavailable(self, f"the token's library failed with {error!r}") from error

    @contextmanager
    def _session(self) -> Iterator[Any]:
        """Yield a session that is logged in, for this thread alone. After an error, the library is started again."""
        path = self._uri.text("module-path") or os.environ.get(_MODULE_VARIABLE)
        if not path:
            raise signer_unavailable(self, f"name the token's library with ?module-path= or {_MODULE_VARIABLE}")
        module = _modules.get(path) or _modules.setdefault(path, _Module(path))
        if not module.lock.acquire(timeout=timeout_seconds()):
            raise signer_unavailable(self, "the token is still busy with an earlier request")
        try:
            token = self._find_token(module)
            slot = token.slot.slot_id
            if slot not in module.sessions:
                module.sessions[slot] = self._log_in(module, token)
            yield module.sessions[slot]
        except pkcs11.PKCS11Error:
            module.started_in = None
            raise
        finally:
            module.lock.release()

    def _find_token(self, module: _Module) -> Any:
        tokens = [slot.get_token() for slot in module.library().get_slots(token_present=True)]
        matches = [token for token in tokens if self._is_wanted(token)]
        if not matches:
            module.started_in = None  # Some libraries look for tokens only when they start.
            raise signer_unavailable(self, "no such token is present")
        if len(matches) > 1:
            raise signer_unavailable(self, "several tokens match; add token= or serial= to the URI")
        return matches[0]

    def _is_wanted(self, token: Any) -> bool:
        if not token.flags & pkcs11.TokenFlag.TOKEN_INITIALIZED:
            return False
        facts = {
            "token": token.label,
            "manufacturer": token.manufacturer_id,
            "model": token.model,
            "serial": token.serial.decode(errors="replace"),
            "slot-id": str(token.slot.slot_id),
        }
        return all(self._uri.text(name) in (None, value) for name, value in facts.items())

    def _log_in(self, module: _Module, token: Any) -> Any:
        pin = self._pin()
        if not pin:
            if token.flags & pkcs11.TokenFlag.LOGIN_REQUIRED:
                raise signer_unavailable(self, f"give the token's PIN with pin-source=FILE or {_PIN_VARIABLE}")
            return token.open()
        attempt = (token.slot.slot_id, pin)
        if attempt not in module.wrong_pins:
            try:
                return token.open(user_pin=pin)
            except (pkcs11.PinIncorrect, pkcs11.PinInvalid, pkcs11.PinLenRange):
                module.wrong_pins.add(attempt)
        reason = "the PIN is wrong; this process will not try it again, lest the token lock"
        if pin != pin.strip():
            reason += "; it starts or ends with white space, which counts as part of it"
        raise signer_unavailable(self, reason)

    def _pin(self) -> str | None:
        source = self._uri.text("pin-source")
        if source is None:
            return self._uri.pin or os.environ.get(_PIN_VARIABLE)
        return read_secret(self, source, "PIN")

    def _find_key(self, session: Any, half: ObjectClass) -> Any:
        wanted: dict[Attribute, object] = {Attribute.CLASS: half, Attribute.KEY_TYPE: KeyType.EC_EDWARDS}
        if "object" in self._uri.attributes:
            wanted[Attribute.LABEL] = self._uri.text("object")
        if "id" in self._uri.attributes:
            wanted[Attribute.ID] = self._uri.attributes["id"]
        keys = list(session.get_objects(wanted))
        if not keys:
            raise signer_unavailable(self, "the token has no such Ed25519 key pair")
        if len(keys) > 1:
            raise signer_unavailable(self, "several keys match; add id= to the URI")
        return keys[0]
