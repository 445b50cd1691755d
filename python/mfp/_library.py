"""Loads libmfp, manages MPI's lifetime, and turns a failed status into an exception."""

import atexit
import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from . import _structures as c


class Error(Exception):
    """A call failed. The message is the one that mfp_hpc would print."""


class Communicator(Protocol):
    """An mpi4py communicator."""

    def py2f(self) -> int: ...


#: Serializes calls, since libmfp is not thread-safe. It is reentrant because a finalizer may run at any time.
lock = threading.RLock()

_has_failed_alone = False


@cache
def load_library() -> ctypes.CDLL:
    """The first call initializes MPI, unless mpi4py has."""
    library = ctypes.CDLL(str(Path(__file__).with_name("libmfp.so")))
    library.MfpLastError.restype = library.MfpBindingsGetKeyName.restype = ctypes.c_char_p
    library.MfpBindingsInitializeMpi.restype = ctypes.c_bool
    library.MfpFeedbackModelGetInfo.restype = c.FeedbackModelInfo
    if library.MfpBindingsInitializeMpi():
        atexit.register(_finalize_mpi, library, os.getpid())
    return library


def _finalize_mpi(library: ctypes.CDLL, process_id: int) -> None:
    # After an uncaught exception, other ranks may be waiting in a collective call, and MPI_Finalize would
    # hang. A rank that exits without it makes the launcher end the job.
    has_failed = _has_failed_alone or hasattr(sys, "last_value")
    if os.getpid() == process_id and not (has_failed and get_communicator(c.COMM_WORLD)[2] > 1):
        library.MfpBindingsFinalizeMpi()


def get_communicator(comm: Communicator | int | None) -> tuple[ctypes.c_void_p, int, int]:
    """The MPI_Comm, this process's rank and the rank count. None stands for all ranks of the job."""
    if not isinstance(comm, int | None) and not hasattr(comm, "py2f"):
        raise TypeError(f"comm is a {type(comm).__name__}, expected an mpi4py communicator")
    handle = c.COMM_WORLD if comm is None else comm if isinstance(comm, int) else comm.py2f()
    value, rank = ctypes.c_void_p(), ctypes.c_int()  # a pointer's register also passes an integer MPI_Comm
    with lock:
        count = load_library().MfpBindingsGetCommunicator(handle, ctypes.byref(value), ctypes.byref(rank))
    if count == 0:
        raise Error("comm is MPI_COMM_NULL, or MPI has been finalized")
    return value, rank.value, count


def call_function(name: str, *arguments: Any) -> None:
    """Calls a function that returns an MfpStatus."""
    global _has_failed_alone
    with lock:
        library = load_library()
        if status := getattr(library, name)(*arguments):
            _has_failed_alone |= status == c.MUST_ABORT
            raise Error(library.MfpLastError().decode(errors="replace"))


def load_model(owner: object, kind: str, path: str | os.PathLike[str]) -> ctypes.c_void_p:
    """Loads an MfpForecastModel or MfpFeedbackModel on this rank alone, for as long as `owner` lives."""
    handle = ctypes.c_void_p()
    call_function(f"{kind}Load", get_communicator(c.COMM_SELF)[0], encode_text(path), ctypes.byref(handle))
    weakref.finalize(owner, call_function, f"{kind}Destroy", ctypes.byref(handle)).atexit = False
    return handle


@cache
def list_keys() -> list[str]:
    """Every deck key, as "section.key"."""
    with lock:
        names = map(load_library().MfpBindingsGetKeyName, itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]


def encode_text(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise Error(f"{text!r} contains a null character")
    return encoded


def encode_texts(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """A null-terminated array of strings."""
    encoded: list[Any] = list(map(encode_text, texts))
    array = (ctypes.c_char_p * (len(encoded) + 1))()
    array[:-1] = encoded
    return array
