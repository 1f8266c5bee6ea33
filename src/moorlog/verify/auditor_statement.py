"""An auditor's statement: a signed note in which a key says that it replays each log before it cosigns.

A key of type 0x04 or 0x06 otherwise signs only messages that start with `cosignature/v1` or `subtree/v1`
(C2SP tlog-cosignature). So no request to cosign can yield a statement, and no statement is a cosignature.
"""

import os

from moorlog.errors import InputError, Unsupported
from moorlog.files import StrPath, read_file
from moorlog.text import decode_saved
from moorlog.tlog.keys import Algorithm, PublicKey, Signer
from moorlog.tlog.note import Signature, join_note

FORMAT = "moorlog/auditor/v1"
FILE_NAME = "auditor.statement"
AUDITOR_ALGORITHMS = (Algorithm.ED25519_COSIGNATURE, Algorithm.ML_DSA_44)
MAX_STATEMENT_BYTES = 1 << 16

_FORMAT_FAMILY = "moorlog/auditor/"
# The format, the key, and the three parts of the signature line.
_WORDS = 5


class AuditorStatement:
    """A key's signed word that it audits. Making one is checking the signature. `bytes(statement)` is the file.

    Attributes:
        key: The auditor's `PublicKey`.
    """

    def __init__(self, key: PublicKey, signature: bytes) -> None:
        """Raise `InputError` unless `key` is a cosigning key, and `signature` is its signature over its statement."""
        if key.algorithm not in AUDITOR_ALGORITHMS:
            raise InputError(f"{key.label!r} is an {key.algorithm.name} key, which no auditor has")
        if not key.verifies(_text(key), signature):
            raise InputError(f"the key {key.label!r} did not sign this statement; get it again from the auditor")
        self.key = key
        self.signature = signature

    @classmethod
    def sign(cls, signer: Signer) -> "AuditorStatement":
        """Return the statement of a key. The caller must know that this key never cosigns without auditing."""
        return cls(signer.key, signer.sign(_text(signer.key)))

    @classmethod
    def parse(cls, data: bytes) -> "AuditorStatement":
        """Check a statement's file, however it was saved. Raise `InputError` if it is none, or is not signed."""
        if not is_statement(data):
            raise InputError(
                "this is not an auditor's statement, and a key alone could be a plain witness's; "
                f"ask the auditor for its {FILE_NAME}, which `moorlog witness statement` prints"
            )
        words = decode_saved(data).split()
        if words[0] != FORMAT:
            raise Unsupported(f"the statement has the format {words[0][:80]!r}; upgrade moorlog")
        if len(words) != _WORDS:
            raise InputError("the statement is cut short or has text added; get it again from the auditor")
        _, vkey, _, name, encoded = words
        key = PublicKey.parse(vkey)
        # A program that saves only ASCII replaces the dash, which is not signed.
        line = Signature.parse(f"— {name} {encoded}")
        if not line.names(key):
            raise InputError(f"the statement about {key.label!r} is signed by another key")
        return cls(key, line.value)

    @classmethod
    def load(cls, path: StrPath) -> "AuditorStatement":
        """Read and check a statement's file. Raises as `parse` does, and names the file."""
        data = read_file(path, "auditor's statement", MAX_STATEMENT_BYTES)
        try:
            return cls.parse(data)
        except InputError as error:
            raise type(error)(f"{os.fspath(path)}: {error}") from error

    def __bytes__(self) -> bytes:
        return join_note(_text(self.key), [Signature(self.key.name, self.key.id, self.signature)])

    def __repr__(self) -> str:
        return f"<AuditorStatement of {self.key.label!r}>"


def is_statement(data: bytes) -> bool:
    """Return whether a file looks like a statement. This checks nothing."""
    words = decode_saved(data, "replace").split()
    # A vkey whose name starts like the format has a `+`.
    return len(words) > 0 and words[0].startswith(_FORMAT_FAMILY) and "+" not in words[0]


def _text(key: PublicKey) -> bytes:
    return f"{FORMAT}\n{key}\n".encode()
