"""A pretend GPU. Tensors stay on the CPU, and their storage is tagged as being on the device.

It fails where a real one would, on mixed devices, and counts what crosses between the two.
"""

from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from probes.engine import load

DEVICE = torch.device("cuda", 0)
_DOWNLOADS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__repr__"}
_NEED_THE_CPU = {"numpy", "__array__"}
_FROM_HOST_DATA = {"tensor", "as_tensor", "new_tensor"}
_PRODUCTS = {"addmm", "linear"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}


def leaves(value):
    """Torch's own `tree_leaves` would be most of these tests' time."""
    if not isinstance(value, list | tuple):
        return [value]
    return [leaf for part in value for leaf in leaves(part)]


def is_there(x):
    return isinstance(x, Tensor) and getattr(x.untyped_storage(), "is_there", False)


def put_there(x):
    if isinstance(x, Tensor):
        x.untyped_storage().is_there = True
    return x


def efficient_attention(query, key, value, bias, compute_log_sumexp, scale):
    """What CUDA's kernel demands and gives. The strides are those of its `check_supported`, and the padding of the
    log-sum-exp that of its entry in `torch._meta_registrations`."""
    assert compute_log_sumexp
    assert query.dtype == key.dtype == value.dtype
    assert query.shape[:2] == key.shape[:2]
    assert query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    assert all(stride % 8 == 0 for x in (query, key, value) for stride in x.stride()[1:3] if stride > 1)
    scores = query.float() @ key.float().mT * scale
    if bias is not None:
        assert (bias.dtype, bias.shape, bias.stride(-1)) == (query.dtype, scores.shape, 1)
        assert all(stride % 8 == 0 for stride in bias.stride()[:-1])
        scores = scores + bias
    lse = torch.nn.functional.pad(scores.logsumexp(-1), (0, -query.shape[2] % 32), value=torch.inf)
    return (scores.softmax(-1) @ value.float()).to(query.dtype), lse, torch.empty(0), torch.empty(0)


def flash_attention(query, key, value, scale):
    """The same for the flash kernel, by the checks of `mha_fwd`. Its log-sum-exp is not padded."""
    assert torch.cuda.get_device_capability()[0] >= 8
    assert query.dtype in (torch.float16, torch.bfloat16)
    assert query.shape[-1] % 8 == 0
    assert query.shape[-1] <= 256
    out, lse, *_ = efficient_attention(query, key, value, None, True, scale)
    return out, lse[..., : query.shape[2]], *[None] * 7


def in_float32(product, *operands):
    """A GPU sums a product in float32 too. Many CPUs take hundreds of times as long over one in bfloat16."""
    assert len({x.dtype for x in operands if x is not None}) == 1
    return product(*(x if x is None else x.float() for x in operands)).bfloat16()


class Pretend(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.transfers = 0
        self.largest = 0
        self.fused = 0
        self.split_keys = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name in ("__set__", "untyped_storage", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)

        tensors = [x for x in leaves([*args, *kwargs.values()]) if isinstance(x, Tensor)]
        there = any(map(is_there, tensors))
        if kwargs.get("device") is not None:
            wanted = torch.device(kwargs["device"]).type
            if name in _FROM_HOST_DATA and there != (wanted == "cuda"):
                self.transfers += 1
                args = (args[0].clone() if isinstance(args[0], Tensor) else args[0], *args[1:])
            there = wanted == "cuda"
            kwargs["device"] = "cpu" if there else kwargs["device"]
        elif there:
            self._check(name, args, tensors)
        if name == "_scaled_dot_product_efficient_attention":
            self.fused += 1
            func = efficient_attention
        if name == "_scaled_dot_product_flash_attention":
            self.split_keys = max(self.split_keys, args[1].shape[2])
            func = flash_attention
        if name == "histc":  # of integers, which only CUDA takes
            args = (args[0].float(), *args[1:])
        if name in _PRODUCTS and tensors[-1].dtype == torch.bfloat16:
            func = partial(in_float32, func)
        assert not (there and name.endswith("_for_cpu"))

        result = func(*args, **kwargs)
        if there and not (name == "copy_" and not is_there(args[0])):
            for x in leaves(result):
                if isinstance(x, Tensor):
                    assert x.dtype != torch.float64, "MPS has no float64"
                    self.largest = max(self.largest, put_there(x).untyped_storage().nbytes())
        return result

    def _attribute(self, getter, x):
        pretended = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
        name = getattr(getter.__self__, "__name__", "")
        return pretended[name] if name in pretended and is_there(x) else getter(x)

    def _move(self, name, x, *args, **kwargs):
        there = {"cpu": False, "cuda": True}.get(name, is_there(x))
        dtype = x.dtype
        for given in (*args, *kwargs.values()):
            if isinstance(given, Tensor):
                there = is_there(given)
                dtype = given.dtype
            elif isinstance(given, torch.dtype):
                dtype = given
            elif isinstance(given, str | torch.device):
                there = torch.device(given).type == "cuda"
        self.transfers += there != is_there(x)
        moved = x.to(dtype, copy=there != is_there(x) or kwargs.get("copy", False))
        return put_there(moved) if there else moved

    def _check(self, name, args, tensors):
        if name in _NEED_THE_CPU:
            raise TypeError("can't convert a tensor on the device to numpy")
        self.transfers += name in _DOWNLOADS or name in _FROM_HOST_DATA or name == "nonzero"
        stray = [x for x in tensors if not is_there(x) and x.ndim]
        if name in _INDEXING and is_there(args[0]):
            # Indices may be on the host, and then cross. So does a slice's new value.
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            self.transfers += len(stray) + sum(isinstance(part, list | range) for part in index)
            is_sliced = not any(isinstance(part, list | range | Tensor) for part in index)
            stray = [x for x in stray if x is args[-1] and len(args) > 2 and not is_sliced]
        elif name == "copy_" or (name == "__setitem__" and not any(map(is_there, leaves(args[1])))):
            self.transfers += bool(stray)
            stray = []
            if not is_there(args[0]):
                return
        if stray:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


@contextmanager
def gpu(monkeypatch):
    """Models that are loaded meanwhile go to the pretend device."""
    monkeypatch.setattr(load, "_device", lambda _: DEVICE)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**32, 2**33))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: (9, 0))
    monkeypatch.setattr("transformers.modeling_utils.caching_allocator_warmup", lambda *_: None)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # other threads would not see the pretence
    with Pretend() as mode:
        yield mode
