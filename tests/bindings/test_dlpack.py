"""No route hands out a tensor's address. A consumer that asks for a copy gets one."""

import ctypes

import numpy
import pytest
import torch
from harness import assert_same, run_python, sample

CPU, OUTSIDE = (1, 0), (12, 0)


def through_exchange_api(tensor, member):
    """Calls a function of the table, which follows a header of two words."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    address = pointer_of(torch._C._dlpack_exchange_api(), b"dlpack_exchange_api")
    entry = (ctypes.c_void_p * 7).from_address(address)[2 + member]
    out = (ctypes.c_void_p * 8)()
    assert (
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(entry)(tensor, out) == 0
    )
    return out[0]


@pytest.mark.parametrize(
    "export",
    [
        torch.to_dlpack,
        torch.utils.dlpack.to_dlpack,
        torch._C._to_dlpack_versioned,
        torch.from_dlpack,
        numpy.from_dlpack,
        lambda x: torch.to_dlpack(data=x),
        lambda x: x.__dlpack__(),
        lambda x: x.__dlpack__(max_version=(1, 0), dl_device=CPU, copy=False),
        lambda x: x.__dlpack__(max_version=(1, 0), dl_device=OUTSIDE, copy=True),
        lambda x: through_exchange_api(x, 1),
        lambda x: through_exchange_api(x, 3),
    ],
)
def test_sharing_is_refused(export):
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        export(torch.ones(3, device="weft"))


def test_a_name_that_was_imported_first_is_guarded():
    result = run_python("""
        import torch
        from torch.utils.dlpack import to_dlpack as export
        import torch_weft
        export(torch.ones(3, device="weft"))
    """)
    assert "BufferError: a weft tensor cannot be shared" in result.stderr


def test_there_is_no_array_interface_and_no_buffer():
    x = torch.ones(3, device="weft")
    assert not hasattr(x, "__cuda_array_interface__") and not hasattr(x, "__array_interface__")
    for export in (numpy.asarray, memoryview, lambda x: memoryview(x.untyped_storage())):
        with pytest.raises(TypeError):
            export(x)


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: torch.from_numpy(numpy.from_dlpack(x, device="cpu", copy=True)),
        lambda x: torch.from_numpy(numpy.from_dlpack(x, device="cpu")),
        lambda x: torch.from_numpy(numpy.from_dlpack(x, copy=True)),
        lambda x: torch.from_dlpack(x, device="cpu"),
        lambda x: torch.from_dlpack(x, copy=True),
        lambda x: torch.from_dlpack(x.__dlpack__(dl_device=CPU)),
    ],
)
def test_a_copy_is_on_the_host(copy):
    x = sample(4, 6)
    ours = (x.to("weft") * 2).t()
    copied = copy(ours)
    assert copied.is_cpu
    assert_same(copied, (x * 2).t())
    copied.zero_()
    assert_same(ours, (x * 2).t())


def test_host_tensors_are_shared_as_ever():
    x = torch.ones(3)
    assert torch.from_dlpack(torch.to_dlpack(x)).data_ptr() == x.data_ptr()
    assert through_exchange_api(x, 3) == x.data_ptr()
