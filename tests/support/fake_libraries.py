"""The functions of cuBLAS and cuSOLVER that plait calls, done by NumPy and SciPy.

They are C functions with the prototypes in NVIDIA's headers, so that arguments are truly packed. In
a prototype, `p` is a pointer, `i` an `int`, `c` a `char`, `q` an `int64_t` and `z` a `size_t`.
"""

import ctypes
import functools
import re
import traceback

import ml_dtypes
import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

_HANDLE = 1 << 40
_C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "c": ctypes.c_char, "q": ctypes.c_int64}
_C_TYPES["z"] = ctypes.c_size_t
_DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
_LETTERS = {"S": "f4", "D": "f8", "C": "c8", "Z": "c16"}
_INVALID_VALUE = {"cublas": 7, "cusolver": 3}
_WORK = 5  # Elements that every routine asks for.
_FUNCTIONS = {}


def at(address, shape, dtype):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = (ctypes.c_char * nbytes).from_address(address) if nbytes else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


class FakeLibrary:
    """A function gives status 0, or that of an invalid value if it raises."""

    def __init__(self, fake, name):
        self.fake, self.name = fake, name

    def __getattr__(self, name):
        family, letter, rest = re.fullmatch(
            "(cublas|cusolverDn)([SDCZ](?!et|reate))?(.*)", name
        ).groups()
        assert family.startswith(self.name)
        if rest.startswith("Create"):
            return self._in_c(lambda made: at(made, (), "i8").fill(_HANDLE), "p")
        real = re.sub("^un", "or", rest)
        assert (real != rest) == (letter in ("C", "Z") and real.startswith("or"))
        function, prototype = _FUNCTIONS[real]

        def call(handle, *arguments):
            assert handle == _HANDLE
            self.fake.counts[real] += 1
            if letter or rest.startswith("X"):  # It runs at once, so all before it must have.
                self.fake.null.synchronize()
            function(np.dtype(_LETTERS[letter]) if letter else self, *arguments)

        return self._in_c(call, "p" + prototype)

    def _in_c(self, function, prototype):
        def status(*arguments):
            try:
                function(*arguments)
            except Exception:
                traceback.print_exc()
                return _INVALID_VALUE[self.name]
            return 0

        return ctypes.CFUNCTYPE(ctypes.c_int, *map(_C_TYPES.get, prototype))(status)


def _c(name, prototype):
    return lambda function: _FUNCTIONS.setdefault(name, (function, prototype))[0]


@_c("SetMathMode", "i")
def _set_math_mode(library, mode):
    library.sums_are_wide = mode == 16


@_c("SetStream_v2", "p")
def _set_stream(library, stream):
    library.stream, library.has_workspace = library.fake.streams[stream or 0], False


@_c("SetWorkspace_v2", "pz")
def _set_workspace(library, address, nbytes):
    library.has_workspace = address % 256 == 0


@_c("GemmStridedBatchedEx", "iiiii" + "ppiiqpiiq" + "ppiiq" + "iii")
def _multiply(library, transa, transb, m, n, k, *rest):
    """As cuBLAS's manual has it: C = alpha op(A) op(B) + beta C, all stored by columns."""
    assert library.has_workspace and library.sums_are_wide
    alpha, *a, beta = rest[:10]
    *c, count, compute_type, algorithm = rest[10:]
    assert (compute_type == 70) == (c[1] in (1, 5)) and a[1] == a[5] and algorithm == -1
    wide = _DATA_TYPES[0 if c[1] in (2, 14) else c[1]]
    alpha, beta = (at(x, (), wide).item() for x in (alpha, beta))
    library.fake.compute_types.append(compute_type)
    library.fake.counts[f"products of {np.dtype(_DATA_TYPES[a[1]])}"] += 1

    def multiply():
        left = _matrices(*a[:4], count, m, k, transa)
        right = _matrices(*a[4:], count, k, n, transb)
        out = _matrices(*c, count, m, n, 0)
        product = alpha * left.astype(wide) @ right.astype(wide)
        out[...] = product + beta * out if beta else product

    library.stream.queue.append(multiply)


def _matrices(address, data_type, leading, stride, count, rows, columns, is_transposed):
    if is_transposed:
        stored = _matrices(address, data_type, leading, stride, count, columns, rows, False)
        return stored.swapaxes(1, 2)
    assert leading >= rows
    dtype = np.dtype(_DATA_TYPES[data_type])
    flat = at(address, ((count - 1) * stride + (columns - 1) * leading + rows,), dtype)
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return np.ndarray((count, rows, columns), dtype, flat, strides=strides)


def _matrix(type, address, leading, rows, columns):
    assert leading == rows
    return at(address, (columns, rows), type).T


def _lapack(name, a, *others, **options):
    return get_lapack_funcs(name, [a])(a, *others, **options)


def _addresses(table, count):
    return at(table, count, "i8").tolist()


def _ask_for_work(position, type, *arguments):
    at(arguments[position], (), "i4").fill(_WORK)


for _name, _prototype in [
    ("potrf", "iipiP"),
    ("getrf", "iipiP"),
    ("geqrf", "iipiP"),
    ("orgqr", "iiipipP"),
    ("gesvd", "iiP"),
    ("gesvdjBatched", "iiipippipiPpi"),
]:
    _query = functools.partial(_ask_for_work, _prototype.index("P"))
    _c(f"{_name}_bufferSize", _prototype.lower())(_query)


@_c("potrf", "iipipip")
def _potrf(type, upper, n, a, lda, work, length, status):
    a = _matrix(type, a, lda, n, n)
    a[...], at(status, (), "i4")[...] = _lapack("potrf", a, lower=not upper, clean=True)


@_c("potrfBatched", "iipipi")
def _potrf_batched(type, upper, n, table, lda, status, count):
    for k, a in enumerate(_addresses(table, count)):
        _potrf(type, upper, n, a, lda, None, 0, status + 4 * k)


@_c("getrf", "iipippp")
def _getrf(type, m, n, a, lda, work, pivots, status):
    a = _matrix(type, a, lda, m, n)
    a[...], rows, at(status, (), "i4")[...] = _lapack("getrf", a)
    at(pivots, min(m, n), "i4")[...] = rows + 1


@_c("getrfBatched", "ipippi")
def _getrf_batched(type, n, table, lda, pivots, status, count):
    for k, a in enumerate(_addresses(table, count)):
        _getrf(type, n, n, a, lda, None, pivots + 4 * n * k, status + 4 * k)


@_c("trsm_v2", "iiiiiippipi")
def _trsm(type, right, upper, transpose, unit, m, n, alpha, a, lda, b, ldb):
    a, b = _matrix(type, a, lda, *[n if right else m] * 2), _matrix(type, b, ldb, m, n)
    options = {"side": right, "lower": not upper, "trans_a": transpose, "diag": unit}
    b[...] = get_blas_funcs("trsm", [a])(at(alpha, (), type), a, b, **options)


@_c("trsmBatched", "iiiiiippipii")
def _trsm_batched(type, *arguments):
    *head, lefts, lda, rights, ldb, count = arguments
    for a, b in zip(_addresses(lefts, count), _addresses(rights, count), strict=True):
        _trsm(type, *head, a, lda, b, ldb)


@_c("geqrf", "iipippip")
def _geqrf(type, m, n, a, lda, scales, *_):
    a = _matrix(type, a, lda, m, n)
    a[...], at(scales, min(m, n), type)[...] = _lapack("geqrf", a)[:2]


@_c("geqrfBatched", "iipippi")
def _geqrf_batched(type, m, n, table, lda, scales, status, count):
    for a, own in zip(_addresses(table, count), _addresses(scales, count), strict=True):
        _geqrf(type, m, n, a, lda, own)


@_c("orgqr", "iiipippip")
def _orgqr(type, m, n, k, a, lda, scales, work, length, status):
    assert length == _WORK
    a = _matrix(type, a, lda, m, n)
    a[...] = _lapack("orgqr", a, at(scales, k, type))[0]


@_c("XsyevBatched_bufferSize", "piiqipqipippq")
def _syev_work(library, *arguments):
    for size in arguments[-3:-1]:
        at(size, (), "i8").fill(_WORK)


@_c("XsyevBatched", "piiqipqipipzpzpq")
def _syev(library, settings, vectors, upper, n, type, a, lda, real_type, values, *rest):
    status, count = rest[-2:]
    assert (settings, lda, rest[0]) == (_HANDLE, n, type)
    stack = at(a, (count, n, n), _DATA_TYPES[type]).mT
    assert np.isfinite(stack).all()
    found = np.linalg.eigh(stack, "LU"[upper])
    at(values, (count, n), _DATA_TYPES[real_type])[...] = found.eigenvalues
    stack[...] = found.eigenvectors if vectors else np.nan
    at(status, count, "i4").fill(0)


@_c("gesvd", "cciipippipipipp")
def _gesvd(type, job, job_again, m, n, a, lda, values, u, ldu, vh, ldvh, *rest):
    assert m >= n and job == job_again
    found = np.linalg.svd(_matrix(type, a, lda, m, n), job == b"A")
    at(values, n, np.finfo(type).dtype)[...] = found.S
    if job != b"N":
        _matrix(type, u, ldu, *found.U.shape)[...] = found.U
        _matrix(type, vh, ldvh, n, n)[...] = found.Vh
    at(rest[-1], (), "i4").fill(0)


@_c("gesvdjBatched", "iiipippipipippi")
def _gesvdj_batched(type, vectors, m, n, a, lda, values, u, ldu, v, ldv, *rest):
    status, settings, count = rest[-3:]
    assert max(m, n) <= 32 and (settings, lda, ldu, ldv) == (_HANDLE, m, m, n)
    found = np.linalg.svd(at(a, (count, n, m), type).mT)
    at(values, found.S.shape, found.S.dtype)[...] = found.S
    if vectors:
        at(u, (count, m, m), type).mT[...] = found.U
        at(v, (count, n, n), type)[...] = found.Vh.conj()
    at(status, count, "i4").fill(0)
