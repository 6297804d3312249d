"""The memory that a decoder's phase needs, worked out without allocating it."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from catchfm.training.hardware import USABLE_SHARE, Devices

# A CPU is no faster past its caches. On a GPU, the kernels' grids have limits of their own.
_MAX_CPU_TOKENS = 1 << 13
_MAX_GPU_TOKENS = 1 << 17


@dataclass(frozen=True)
class Footprint:
    """Sizes are numbers of weights."""

    weights: int
    trained: int
    blocks: list[int]
    tables: list[int]
    context: int
    pretraining: bool
    checkpointing: bool
    activation_bytes: Callable[[int, int], int]  # from a micro-batch's tokens and the bytes of a value

    def bytes_per_device(self, sequences: int, devices: Devices, defers_sync: bool = False) -> int:
        """The peak of live tensors, when a micro-batch has that many sequences and each fills the context."""
        value_bytes = devices.value_bytes
        outside_parts = self.weights - sum(self.blocks) - sum(self.tables)
        largest = max([*self.blocks, *self.tables, outside_parts])
        activations = self.activation_bytes(sequences * self.context, value_bytes)
        # A trained weight has a gradient and Adam's two moments. Fine-tuning also keeps the best weights so far.
        copies = 3 if self.pretraining else 4
        states = 4 * (self.weights + self.trained * copies) // devices.shards
        if devices.count == 1:
            casts = 2 * sum(self.blocks) if devices.bf16 and not self.checkpointing else 0
            output_gradient = 4 * largest if self.pretraining else 0
            return states + max(activations + casts + output_gradient, 4 * largest)
        # The output layer is gathered, and gets its fp32 gradient, while all the activations are still held.
        # The embedding gets its gradient last, when they are gone.
        busiest = largest if self.pretraining else max(self.blocks, default=0)
        transient = max(activations + busiest * (4 + 2 * value_bytes), largest * (4 + value_bytes))
        whole_gradients = 4 * self.trained if defers_sync else 0
        return states + transient + whole_gradients

    def max_sequences(self, devices: Devices, defers_sync: bool = False) -> int:
        """How many full sequences a micro-batch may have. It is 0 if not even one fits."""
        return max_sequences(lambda count: self.bytes_per_device(count, devices, defers_sync), self.context, devices)


def max_sequences(needed_bytes: Callable[[int], int], context: int, devices: Devices) -> int:
    """The largest number of sequences of `context` tokens that fits a device and is of any use on it."""
    max_tokens = _MAX_CPU_TOKENS if devices.is_cpu else _MAX_GPU_TOKENS
    counts = range(1, max(max_tokens // context, 1) + 1)
    return bisect_right(counts, USABLE_SHARE * devices.memory_bytes, key=needed_bytes)
