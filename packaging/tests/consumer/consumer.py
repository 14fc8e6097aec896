"""Loads the libpool.so named on the command line, and prints what consumer.c does."""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p


class Options(ctypes.Structure):
    """The first fields of pool_options_t, which is all that a caller needs to declare."""

    _fields_ = (("struct_size", c_size_t), ("name", c_char_p), ("limit", c_size_t))


lib = ctypes.CDLL(sys.argv[1])
lib.pool_create.argtypes = (c_void_p, POINTER(Options), POINTER(c_void_p))
lib.pool_malloc.argtypes = (c_void_p, c_size_t)
lib.pool_malloc.restype = c_void_p
lib.pool_free.argtypes = (c_void_p, c_void_p)
for function in (lib.pool_get_version, lib.pool_result_name, lib.exception_get_what):
    function.restype = c_char_p

pool = c_void_p()
options = Options(ctypes.sizeof(Options), b"python", 8 << 20)
assert lib.pool_create(None, options, byref(pool)) == 0
assert lib.pool_malloc(pool, 16 << 20) is None
assert b'on pool "python"' in lib.exception_get_what()

block = lib.pool_malloc(pool, 100)
ctypes.memmove(block, b"hello\0", 6)
assert ctypes.string_at(block) == b"hello"
assert lib.pool_free(pool, block) == 0
again = lib.pool_free(pool, block)
print(lib.pool_get_version().decode(), lib.pool_result_name(again).decode())
assert lib.pool_destroy(pool) == 0
