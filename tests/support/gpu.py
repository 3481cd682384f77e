"""Gives this process the stand-in NVIDIA driver, and reads its GPU as a caller's kernels would."""

import ctypes

import numpy as np

from support.servers import ROOT

# The client finds a library of this name that is loaded already. It has to be one without
# sanitizers, as the module is.
DRIVER = ROOT / "build" / "default" / "standins" / "driver" / "libcuda.so.1"
_driver = ctypes.CDLL(DRIVER)


def call(name, *arguments):
    address = ctypes.c_void_p()
    _driver.cuGetProcAddress(name.encode(), ctypes.byref(address), 0, ctypes.c_uint64(0))
    types = [ctypes.c_void_p] * len(arguments)
    assert ctypes.CFUNCTYPE(ctypes.c_int, *types)(address.value)(*arguments) == 0


def in_context(name, *arguments):
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent", context)
    call(name, *arguments)
    call("cuCtxPopCurrent", ctypes.byref(context))


def address_of(array):
    """The first field of the DLPack tensor."""
    pointer = ctypes.pythonapi["PyCapsule_GetPointer"]
    pointer.restype = ctypes.POINTER(ctypes.c_size_t)
    capsule = array.__dlpack__()
    return pointer(ctypes.py_object(capsule), b"dltensor")[0]


def start_download(array, stream):
    """The result is filled only once the stream is synchronised."""
    host = np.zeros(array.shape, array.dtype)
    if host.size:
        in_context("cuMemcpyDtoHAsync", host.ctypes.data, address_of(array), host.nbytes, stream)
    return host


def synchronise(stream):
    in_context("cuStreamSynchronize", stream)


def download(array):
    host = start_download(array, stream=99)
    synchronise(99)
    return host


def upload(gd, array):
    return gd.run(array, to="cuda:0")
