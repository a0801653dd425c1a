"""A stand-in for the part of cupyx.scipy.sparse that gpuboost uses: SciPy's matrices, with their arrays on a GPU."""

import scipy.sparse

from tests.emulator import cupy


class spmatrix:
    def __init__(self, source, shape=None):
        if isinstance(source, tuple):
            self.data, self.indices, self.indptr = source
            self.shape = shape
        else:
            self._hold(source.asformat(self.format))

    def _hold(self, host):
        self.data, self.indices, self.indptr = map(cupy.asarray, (host.data, host.indices, host.indptr))
        self.shape = host.shape

    def get(self):
        arrays = self.data.get(), self.indices.get(), self.indptr.get()
        return getattr(scipy.sparse, f"{self.format}_array")(arrays, shape=self.shape)

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def has_canonical_format(self):
        return self.get().has_canonical_format

    def copy(self):
        return type(self)(self.get())

    def sum_duplicates(self):
        host = self.get()
        host.sum_duplicates()
        self._hold(host)

    def tocsr(self):
        return self if self.format == "csr" else csr_matrix(self.get())


class csr_matrix(spmatrix):
    format = "csr"


class csc_matrix(spmatrix):
    format = "csc"


def issparse(value):
    return isinstance(value, spmatrix)
