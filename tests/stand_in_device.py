"""A device that is not the CPU, for machines without one.

Its tensors compute on the CPU, but follow a GPU's rules: they do not mix with CPU tensors, and NumPy cannot read them.
It shows misplaced tensors and trips to the host; it says nothing of CUDA's kernels or their speed.
"""

from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
_COPIES, _INDEXINGS = (aten.copy_, aten._to_copy), (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class _OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device="standin:0"
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a device's tensor cannot be read by NumPy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()


def _run(op, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    there, wanted = any(isinstance(x, _OnDevice) for x in tensors), kwargs.get("device")
    stays = there if wanted is None else wanted.type != "cpu"
    if not (there or stays):
        return op(*args, **kwargs)
    if op.overloadpacket in _INDEXINGS and isinstance(args[0], _OnDevice):
        tensors = [x for x in tensors if not any(x is index for index in args[1])]
    if there and op.overloadpacket not in _COPIES and any(x.is_cpu and x.ndim for x in tensors):
        raise RuntimeError(f"{op} was given tensors on two devices")
    if stays and kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} was given the CPU's generator")
    inner_args, inner_kwargs = tree_map(lambda x: x.inner if isinstance(x, _OnDevice) else x, (args, kwargs))
    with torch.inference_mode():
        result = op(*inner_args, **inner_kwargs | ({"device": "cpu"} if wanted else {}))
    if op._schema.is_mutable and op._schema.returns and op._schema.returns[0].alias_info:
        written = kwargs.get("out", args[0])
        if isinstance(written, _OnDevice) and (written.shape, written.stride()) != (result.shape, result.stride()):
            written.data = _OnDevice(result)
        return written
    with torch.inference_mode(args[0].is_inference() if op.is_view else torch.is_inference_mode_enabled()):
        place = _OnDevice if stays else torch.clone
        return tree_map(lambda x: place(x) if isinstance(x, torch.Tensor) else x, result)


@cache
def _install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("standin")
    torch.standin.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    # torch.tensor() copies its data with Python's dispatch turned off.
    library = torch.library.Library("aten", "IMPL")
    library.impl(
        "empty_strided",
        lambda *shape, dtype=None, **_: _OnDevice(torch.empty_strided(*shape, dtype=dtype)),
        "PrivateUse1",
    )
    library.impl("_copy_from", lambda source, target, *_: _run(aten.copy_.default, (target, source), {}), "PrivateUse1")
    return library


class StandIn(TorchDispatchMode):
    """Within it, ``device`` can be used. It cannot be taken out of a process again."""

    def __init__(self):
        super().__init__()
        _install()
        self.device, self.fetched = torch.device("standin:0"), []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:
                return op.decompose(*args, **kwargs or {})
        result = _run(op, args, kwargs or {})
        if op.overloadpacket is aten._to_copy and isinstance(args[0], _OnDevice) and result.is_cpu:
            self.fetched.append(tuple(result.shape))
        return result
