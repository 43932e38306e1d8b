"""Stand-ins for other libraries' arrays. The frameworks folder tests the real ones."""

import ctypes

import numpy as np

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
PADDED = 4


class Header(ctypes.Structure):
    """DLPack's versioned tensor, as its specification lays it out."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def header_of(capsule):
    header = Header.from_address(_open_capsule(capsule, b"dltensor_versioned"))
    header.capsule = capsule
    return header


def relabelled(capsule, **fields):
    header = header_of(capsule)
    for name, value in fields.items():
        setattr(header, name, value)
    return capsule


class TorchDType:
    def __init__(self, name):
        self._name = name

    def __repr__(self):
        return f"torch.{self._name}"


class Producer:
    """A NumPy array that offers only DLPack. `labels` replace fields of its capsules."""

    def __init__(self, array, device_type=CPU, **labels):
        self.array, self.device_type, self.labels = array, device_type, labels

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream is None, "PyTorch refuses a stream for a CPU tensor, pinned or not"
        return relabelled(self.array.__dlpack__(max_version=max_version), **self.labels)


class Tensor(Producer):
    """As PyTorch's, it may have a gradient, and may stand for the negation of its memory."""

    def __init__(self, array, requires_grad=False, negated=False, **labels):
        super().__init__(array, **labels)
        self.requires_grad, self.negated, self.shape = requires_grad, negated, array.shape

    def __dlpack__(self, **arguments):
        if self.requires_grad:
            raise BufferError("it has a gradient")
        return super().__dlpack__(**arguments)

    def __array__(self, dtype=None, copy=None):
        if self.labels or self.requires_grad or self.negated:
            raise TypeError("NumPy cannot have it")
        return self.array[...]

    @property
    def imag(self):
        raise RuntimeError("it is not complex")

    def item(self):
        return self.array.item()

    def detach(self):
        return Tensor(self.array, False, self.negated, **self.labels)

    def is_conj(self):
        return False

    def is_neg(self):
        return self.negated

    def is_contiguous(self):
        return self.array.flags.c_contiguous

    def resolve_conj(self):
        return self

    def resolve_neg(self):
        return Tensor(-self.array)

    def contiguous(self):
        return Tensor(np.ascontiguousarray(self.array), **self.labels)
