"""The files that one call reads: none may change while the call runs, and none stays mapped after it."""

import errno
import gc
import mmap
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from pathlib import Path
from typing import BinaryIO, NamedTuple, ParamSpec, TypeVar

from toco_py.errors import ConversionError
from toco_py.mappings import map_read_only, surviving_truncation
from toco_py.process import fill_standard_descriptors, with_roomy_stack, without_cycle_collection

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Version(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int  # unlike `modified`, a copying tool cannot set it back


class _Reading:
    def __init__(self) -> None:
        self.versions: dict[Path, _Version] = {}
        self.mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self.scratch = ExitStack()
        self.callers_error: Exception | None = None


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)


def _version(path: Path) -> _Version | None:
    """None for anything but a regular file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return _Version(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def watch(path: Path) -> None:
    """Call this before reading a file."""
    if (reading := _reading.get()) and (version := _version(path)):
        reading.versions.setdefault(path.absolute(), version)


def mapped(path: Path) -> mmap.mmap | bytes:
    """A file's bytes, read-only and paged in on demand."""
    watch(path)
    if not path.stat().st_size:
        return b""
    mapping = map_read_only(path)
    if reading := _reading.get():
        reading.mappings.add(mapping)
    return mapping


def scratch_folder() -> Path:
    """A new folder that goes when the call ends. Its files are unmapped first, or Windows would keep them."""
    from tempfile import TemporaryDirectory

    reading = _reading.get()
    assert reading, "the entry point lacks @reads_files"
    folder = reading.scratch.enter_context(TemporaryDirectory(prefix="toco_py-", ignore_cleanup_errors=True))
    reading.scratch.callback(_unmap, reading)
    return Path(folder)


def scratch_file() -> BinaryIO:
    """A new file without a name, that goes when the call ends."""
    from tempfile import TemporaryFile

    reading = _reading.get()
    assert reading, "the entry point lacks @reads_files"
    file = TemporaryFile()  # noqa: SIM115

    @reading.scratch.callback
    def close() -> None:
        with suppress(OSError):  # on a full disk, which has been reported, flushing fails again
            file.close()

    return file


def read_text(path: Path) -> str:
    """Any line ending becomes a line feed."""
    watch(path)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConversionError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def was_read(path: Path) -> bool:
    """Whether this call has read that file, by any name."""
    reading = _reading.get()
    return reading is not None and _version(path) in reading.versions.values()


def check_unchanged() -> None:
    """A file that was deleted counts as unchanged: what was read of it stays as it was."""
    if reading := _reading.get():
        for path, version in reading.versions.items():
            if _version(path) not in (version, None):
                raise ConversionError(
                    f"{path} changed while it was being read. Try again once nothing writes to it"
                ) from None


def finish_reading() -> None:
    """The last check, to be made before an output replaces a file. Later changes do no harm."""
    check_unchanged()
    if reading := _reading.get():
        reading.versions.clear()


@contextmanager
def tracking() -> Iterator[_Reading]:
    """All calls inside count as one, and leave their files mapped."""
    fill_standard_descriptors()
    if reading := _reading.get():
        yield reading
        return
    reading = _Reading()
    token = _reading.set(reading)
    try:
        with reading.scratch, surviving_truncation():
            yield reading
    finally:
        _reading.reset(token)


@contextmanager
def callers_code() -> Iterator[None]:
    """What is raised inside reaches the caller as it is."""
    try:
        yield
    except Exception as error:
        if reading := _reading.get():
            reading.callers_error = error
        raise


def reads_files(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """For each entry point. Not a context manager, as weights can be unmapped only once its locals are gone."""

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        is_outermost = _reading.get() is None
        # What the call makes stays young, so that unmapping need not collect the caller's whole heap.
        with without_cycle_collection(), tracking() as reading:
            try:
                with _refusing(reading):
                    return with_roomy_stack(partial(function, *arguments, **keywords))
            except ConversionError as error:
                _forget_locals(error)
                raise error.with_traceback(None)  # noqa: B904 - even a cleared frame keeps its function's closure
            finally:
                if is_outermost:
                    _unmap(reading)

    return call


@contextmanager
def _refusing(reading: _Reading) -> Iterator[None]:
    """Turns what the system refuses into the converter's own refusal."""
    try:
        try:
            yield
        except Exception:
            check_unchanged()  # a change would be the cause of any other failure
            raise
        check_unchanged()
    except OSError as error:
        if error is reading.callers_error:
            raise
        if error.errno == errno.ENOSPC:  # an output has its own message
            raise ConversionError(
                "there is no space left for temporary files. Free some, or set TMPDIR to a folder that has more"
            ) from None
        raise ConversionError(
            f"cannot read {error.filename}: {error.strerror}. Check the path and its permissions"
        ) from None
    except MemoryError:
        raise ConversionError(
            "the model needs more memory than there is. Convert a part of it, or free memory"
        ) from None


def _forget_locals(error: BaseException | None) -> None:
    """A caller who keeps the error would otherwise keep the whole model."""
    import traceback

    while error:
        traceback.clear_frames(error.__traceback__)
        if error.__suppress_context__:
            error.__context__ = None
        error = error.__cause__ or error.__context__


def _unmap(reading: _Reading) -> None:
    """A mapping ends with its last view, and graphs hold views in cycles. The youngest objects are the cheapest."""
    for generation in range(3):
        if reading.mappings:
            gc.collect(generation)
