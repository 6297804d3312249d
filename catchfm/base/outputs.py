"""Shows that results can be written before the work that makes them."""

from pathlib import Path
from tempfile import TemporaryFile

from catchfm.errors import UserError, is_full_disk


def require_writable(folder: Path) -> None:
    """By a trial in the folder, or where it would be made, as permissions say nothing of a read-only disk."""
    folder = folder.expanduser()
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists() or path.is_symlink())
        if nearest.is_file():
            raise UserError(f"The results need the folder {folder}, but {nearest} is a file: choose another place.")
        TemporaryFile(dir=nearest, prefix=".").close()
    except OSError as error:
        if is_full_disk(error):
            raise
        raise UserError(f"Nothing can be written in {folder} ({error.strerror}): choose another place.") from None
