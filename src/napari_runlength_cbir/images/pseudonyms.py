"""Patient pseudonyms, keyed with a secret that is kept outside every store.

The active key is `pseudonym.key` in the data directory, or the file that
`RUNLENGTH_CBIR_KEY_FILE` names. A key that an import replaces is retained beside it, so the stores
that were keyed with it can still be extended.
"""

import hashlib
import hmac
import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CbirError, OutputExistsError
from ..file_output import StrPath, create_directory, sync_path, write_atomically
from ..user_directories import get_data_directory
from ..validation import coerce_path

KEY_FILE_VARIABLE = "RUNLENGTH_CBIR_KEY_FILE"

_KEY_FILE_HEADER = "runlength-cbir-key-1"
_KEY_FILE_PATTERN = re.compile(rf"{_KEY_FILE_HEADER}\s+([0-9a-f]{{64}})\s+([0-9a-f]{{12}})")
_MAX_KEY_FILE_BYTES = 1024


@dataclass(frozen=True)
class PseudonymKey:
    """A 256-bit secret."""

    secret: bytes = field(repr=False)

    @property
    def key_id(self) -> str:
        """A public name for the key, from which the secret cannot be derived."""
        return hashlib.sha256(self.secret).hexdigest()[:12]

    def compute_digest(self, text: str) -> str:
        """Return the first 64 bits of the HMAC-SHA-256 of `text`, in hexadecimal."""
        return hmac.digest(self.secret, text.encode(), "sha256")[:8].hex()

    def compute_pseudonym(self, patient_digest: str) -> str:
        """Return the case name for an `ImageSource.patient_digest`."""
        return f"patient-{self.compute_digest(patient_digest)}"


def compute_pseudonym(patient_digest: str) -> str:
    """Return the case name for an `ImageSource.patient_digest` under the active key."""
    return load_key().compute_pseudonym(patient_digest)


def load_key() -> PseudonymKey:
    """Return the active key, generating it on first use."""
    if override := os.environ.get(KEY_FILE_VARIABLE):
        return _read_key(Path(override))
    path = _get_active_key_path()
    if not os.path.exists(path):  # noqa: PTH110
        try:
            _create_key_file(path)
        except (CbirError, OSError) as error:
            raise CbirError(
                f"Cannot create the pseudonym key {path}. Make its directory writable, or set "
                f"{KEY_FILE_VARIABLE} to an exported key file."
            ) from error
    return _read_key(path)


def find_key(key_id: str) -> PseudonymKey | None:
    """Return the active or retained key that has `key_id`, or None if this user lacks it."""
    override = os.environ.get(KEY_FILE_VARIABLE)
    paths = [_get_active_key_path(), _get_retained_key_path(key_id)]
    for path in [Path(override), *paths] if override else paths:
        with suppress(CbirError):
            if (key := _read_key(path)).key_id == key_id:
                return key
    return None


def export_pseudonym_key(path: StrPath, overwrite: bool = False) -> str:
    """Write the active pseudonym key to a file, for colleagues to import.

    Anyone who has both the key and a store can test whether a patient ID is in that store.

    Parameters
    ----------
    path
        The output file. Only its owner can read it.
    overwrite
        Replace an existing file.

    Returns
    -------
    str
        The key's public identifier.
    """
    key = load_key()
    _write_key(coerce_path("path", path), key, overwrite)
    return key.key_id


def import_pseudonym_key(path: StrPath) -> str:
    """Make an exported key the active pseudonym key. The previous key is retained.

    Parameters
    ----------
    path
        A file that `export_pseudonym_key` wrote.

    Returns
    -------
    str
        The key's public identifier.
    """
    key, active_path = _read_key(coerce_path("path", path)), _get_active_key_path()
    create_directory(active_path.parent)
    try:
        previous = _read_key(active_path)
    except CbirError:  # A missing or invalid file has no key to retain.
        previous = key
    if previous != key:
        _write_key(_get_retained_key_path(previous.key_id), previous, overwrite=True)
    _write_key(active_path, key, overwrite=True)
    return key.key_id


def _get_active_key_path() -> Path:
    return get_data_directory() / "pseudonym.key"


def _get_retained_key_path(key_id: str) -> Path:
    return get_data_directory() / f"pseudonym-{key_id}.key"


def _create_key_file(path: Path) -> None:
    """Generate a key at `path`. If several processes race, the first one's key is used by all."""
    key = PseudonymKey(secrets.token_bytes(32))
    create_directory(path.parent)
    # The retained copy is complete before it is linked, and a link never replaces a file.
    retained_path = _get_retained_key_path(key.key_id)
    _write_key(retained_path, key, overwrite=True)
    try:
        path.hardlink_to(retained_path)
    except OSError:  # Another process was first, or the file system has no hard links.
        with suppress(OutputExistsError):
            _write_key(path, key, overwrite=False)
    sync_path(path.parent)


def _write_key(path: Path, key: PseudonymKey, overwrite: bool) -> None:
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.touch(0o600)
        content = f"{_KEY_FILE_HEADER} {key.secret.hex()} {key.key_id}\n"
        temporary_path.write_text(content, encoding="ascii")


def _read_key(path: Path) -> PseudonymKey:
    try:
        with path.open(encoding="ascii", errors="replace") as file:
            match = _KEY_FILE_PATTERN.search(file.read(_MAX_KEY_FILE_BYTES))
    except OSError as error:
        raise CbirError(f"Cannot read the pseudonym key {path}: {error.strerror}.") from error
    if match is None or (key := PseudonymKey(bytes.fromhex(match[1]))).key_id != match[2]:
        raise CbirError(f"{path} is not a valid pseudonym key. Import an exported key file.")
    return key
