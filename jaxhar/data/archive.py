"""Makes a file, a folder or a zip look like plain files."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from jaxhar.core.errors import DISK_FULL_ERRNOS, UserError
from jaxhar.core.files import user_path
from jaxhar.data.faults import reason
from jaxhar.data.scratch import scratch_folder

MAX_BYTES = 32 * 2**30
MAX_MEMBERS = 200_000
MAX_DEPTH = 3
MAX_RATIO = 200  # Sensor data packs about 3 to 20 times.
SMALL_BYTES = 64 * 2**20  # Below this the ratio does no harm.

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)
_COPY_AGAIN = "If it is cut short or damaged, download or copy it again."
_MAKE_ROOM = "Make room in the temporary folder, or set TMPDIR to another."


@contextmanager
def open_source(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields `path` as a plain file or folder, with each `x.zip` in it unpacked to a folder `x`.

    A `UserError` raised inside the block is reworded to name the user's path and the member.
    """
    source = user_path(path)
    if not source.exists():
        raise UserError(f"{source}: no such file or folder. Check data.path.")
    files = visible_files(source)
    zips = _packed(files)
    if not zips:
        yield source
        return
    with scratch_folder() as scratch:
        root = scratch / (source.resolve().stem or "source")
        unpacker = _Unpacker(sum(file.stat().st_size for file in zips), {root: source})
        try:
            if source.is_file():
                unpacker.unpack(source, root)
            else:
                _link(files, source, root)
                unpacker.unpack_all(root)
            yield root
        except UserError as error:
            raise UserError(unpacker.reword(str(error))) from None


def expansion_limit(packed_bytes: int) -> int:
    return min(MAX_BYTES, max(SMALL_BYTES, MAX_RATIO * packed_bytes))


def is_whole_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as opened:
            return opened.testzip() is None
    except Exception:  # Each kind of compression has errors of its own.
        return False


def visible_files(root: Path) -> list[Path]:
    """The files at or under `root`, sorted, without hidden ones and what systems leave behind."""
    if not root.is_dir():
        return [root]
    found: list[Path] = []
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_unreadable):
        real = Path(folder).resolve()
        folders[:] = [] if real in seen else sorted(n for n in folders if not _is_hidden(n))
        if real not in seen:
            found += [Path(folder, name) for name in names if not _is_hidden(name)]
        seen.add(real)
    return sorted(found, key=lambda file: file.parts)


def _unreadable(error: OSError) -> None:
    raise UserError(f"{error.filename}: {error.strerror}. Check its permissions.")


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _packed(files: list[Path]) -> list[Path]:
    """The zips among `files`. One beside a folder of its name has been unpacked already."""
    zips = [file for file in files if file.suffix.lower() == ".zip"]
    return zips if len(files) == 1 else [file for file in zips if not file.with_suffix("").is_dir()]


def _link(files: list[Path], source: Path, root: Path) -> None:
    for file in files:
        link = root / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())


@dataclass
class _Unpacker:
    """Unpacks zips within zips against one budget."""

    packed_bytes: int
    origins: dict[Path, Path] = field(default_factory=dict)  # Where each folder came from.
    size: int = 0
    members: int = 0

    def unpack_all(self, folder: Path, depth: int = 0) -> None:
        files = visible_files(folder)
        for archive in _packed(files):
            self.origins[archive.with_suffix("")] = archive
            self.unpack(archive, archive.with_suffix(""), depth)
        for file in files:
            if file.suffix.lower() == ".zip":
                file.unlink()

    def unpack(self, archive: Path, target: Path, depth: int = 0) -> None:
        if depth >= MAX_DEPTH:
            raise UserError(f"{archive}: zips nest more than {MAX_DEPTH} deep. Unpack it yourself.")
        try:
            with zipfile.ZipFile(archive) as opened:
                target.mkdir(parents=True)
                self._charge(archive, opened.infolist(), shutil.disk_usage(target).free)
                for member in opened.infolist():
                    _extract(opened, member, archive, target)
        except UserError:
            raise
        except Exception as error:  # Each kind of compression has errors of its own.
            full = getattr(error, "errno", None) in DISK_FULL_ERRNOS
            remedy = _MAKE_ROOM if full else _COPY_AGAIN
            raise UserError(f"{archive}: cannot be unpacked ({reason(error)}). {remedy}") from None
        self.unpack_all(target, depth + 1)

    def _charge(self, archive: Path, members: list[zipfile.ZipInfo], free: int) -> None:
        """Refuses before writing. `zipfile` never yields more than a member's declared size."""
        size = sum(member.file_size for member in members)
        self.size += size
        self.members += len(members)
        limit = expansion_limit(self.packed_bytes)
        if self.members > MAX_MEMBERS:
            problem = f"holds more than {MAX_MEMBERS:,} files"
        elif self.size > limit:
            problem = f"expands to {self.size:,} bytes, over the limit of {limit:,} for its size"
        elif size > free:
            raise UserError(f"{archive}: needs {size:,} bytes, but {free:,} are free. {_MAKE_ROOM}")
        else:
            return
        raise UserError(f"{archive}: {problem}. If you trust it, unpack it and give the folder.")

    def reword(self, message: str) -> str:
        for folder, origin in reversed(self.origins.items()):  # Innermost first.
            message = message.replace(f"{folder}{os.sep}", f"{origin}{os.sep}")
        root, source = next(iter(self.origins.items()))
        return message.replace(str(root), str(source))


def _extract(opened: zipfile.ZipFile, member: zipfile.ZipInfo, archive: Path, target: Path) -> None:
    """Writes one member as a plain file, even if it is stored as a link."""
    stored = member.filename.replace("\\", "/")
    name = PurePosixPath(stored)
    path = target.joinpath(*name.parts)
    if ".." in name.parts or not path.is_relative_to(target):
        raise UserError(f"{archive}: {stored!r} points outside the zip. Pack the files again.")
    if stored.endswith("/") or any(map(_is_hidden, name.parts)):
        return
    if member.flag_bits & 1:
        raise UserError(f"{archive}: {stored} is encrypted. Unpack it and give the folder.")
    if path.exists():
        raise UserError(f"{archive}: holds {stored} twice. Pack the files again.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened.open(member) as packed, path.open("xb") as unpacked:
        shutil.copyfileobj(packed, unpacked, 2**20)
