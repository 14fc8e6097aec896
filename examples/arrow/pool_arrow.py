"""A pyarrow.MemoryPool on libpool: pyarrow.set_memory_pool(pool_arrow.create(library))."""

import ctypes

import pyarrow


def create(library: str, limit: int = 0) -> pyarrow.MemoryPool:
    """`library` is for_python.cpp, built against this pyarrow. The pool lasts until exit."""
    adapter = ctypes.CDLL(library)
    adapter.create_arrow_pool.restype = ctypes.c_void_p
    adapter.exception_get_what.restype = ctypes.c_char_p
    pool = adapter.create_arrow_pool(ctypes.c_size_t(limit))
    if not pool:
        raise MemoryError(adapter.exception_get_what().decode())
    return wrap(pool)


def wrap(pool: int) -> pyarrow.MemoryPool:
    """Calls box_memory_pool, which pyarrow's lib.pxd offers to Cython modules as a capsule."""
    capsule = pyarrow.lib.__pyx_capi__["box_memory_pool"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    box = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)
    return box(pointer_in(capsule, name_of(capsule)))(pool)
