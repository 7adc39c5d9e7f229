"""Which floating-point types suit a device."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """CUDA cards before compute capability 8.0 only emulate it."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8


def usual_dtype(device: torch.device) -> torch.dtype:
    """Never the checkpoint's own: in 16 bits results depend on the batch, and float16 can overflow."""
    return torch.bfloat16 if device.type == "cuda" and has_bfloat16(device) else torch.float32


def against_overflow(device: torch.device) -> str:
    """The setting to advise where numbers have overflowed."""
    return "dtype=float32 or bfloat16" if has_bfloat16(device) else "dtype=float32"


def against_size(device: torch.device) -> str:
    """The setting to advise where float32 weights don't fit."""
    return "dtype=bfloat16" if has_bfloat16(device) else "dtype=float16"
