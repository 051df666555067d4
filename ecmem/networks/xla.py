"""Running networks under XLA, with one compilation for each function."""

import math
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.batches import joined, rows_of
from ecmem.networks.backend import Tensor, cpu_threads, tf
from ecmem.networks.code_cache import clear_cache, keep_cache_private
from ecmem.networks.forks import require_same_process
from ecmem.networks.programs import Program, Trace, program_of

Tensors = dict[str, Tensor]
Signature = tuple[tuple[str, tuple[int, ...], np.dtype], ...]  # each input's name, shape and dtype

_MAX_BLOCK_ROWS = 128
_MIN_ROWS_FOR_A_THREAD = 2048
_HELPERS = ThreadPoolExecutor(os.cpu_count(), "ecmem-chunks")  # each starts when first needed


def decoded(rows: Tensor) -> Tensor:
    """Pixels, which travel as bytes, as floats in [0, 1]. Any other tensor stays as it is."""
    if rows.dtype == tf.uint8:
        return tf.cast(rows, tf.float32) / 255
    return rows


class Compiled:
    """A function of named arrays, compiled by XLA once for each set of shapes.

    Args:
        function: From a dict of tensors to a list or a dict of tensors.
        device: Where it runs, such as "CPU:0".

    Attributes:
        traces: Its concrete functions so far.
        variable_ids: The `id` of each variable that those read or write.
    """

    def __init__(self, function: Callable[[Tensors], Any], device: str) -> None:
        self.function = function
        self.device = device
        self.variable_ids: set[int] = set()
        self.traces: dict[Signature, Trace] = {}
        self._programs: dict[Signature, Program] = {}
        self._pid = os.getpid()

    def __call__(self, arrays: dict[str, ndarray]) -> Any:
        """The function's list or dict of tensors, as arrays."""
        require_same_process(self._pid)
        signature = tuple((name, array.shape, array.dtype) for name, array in arrays.items())
        with tf.device(self.device):
            tensors = [tf.constant(array) for array in arrays.values()]
            if signature in self._programs:
                outputs = self._programs[signature](*tensors)
            else:
                outputs = self._first_call(signature, tensors)
            if isinstance(outputs, dict):
                return {name: output.numpy() for name, output in outputs.items()}
            return [output.numpy() for output in outputs]

    def _first_call(self, signature: Signature, tensors: list[Tensor]) -> Any:
        try:
            return self._compile(signature, tensors)(*tensors)
        except tf.errors.OpError:
            # The cache may be damaged or full. XLA would not try the same trace again.
            clear_cache()
            return self._compile(signature, tensors, recompile=True)(*tensors)
        finally:
            keep_cache_private()

    def _compile(
        self, signature: Signature, tensors: list[Tensor], recompile: bool = False
    ) -> Program:
        names = [name for name, _shape, _dtype in signature]
        # A trace outlives this object, and must not keep its agent's memory alive.
        owner = weakref.proxy(self)

        def flat(*inputs: Tensor) -> Any:
            return owner.function(dict(zip(names, inputs, strict=True)))

        trace = tf.function(flat, jit_compile=True, autograph=False).get_concrete_function(*tensors)
        self._programs[signature] = program_of(trace, recompile)
        self.variable_ids.update(id(variable) for variable in trace.variables)
        self.traces[signature] = trace
        return self._programs[signature]


class InChunks:
    """A function from rows to named rows, run on any number of them with one compilation.

    The rows are cut into padded chunks of one size, and a chunk into blocks. On a CPU, a thread
    that works through its own chunk, in blocks that fit its cache, beats threads that share each
    product. Rounding follows a block's shape, which therefore does not depend on the threads.

    Args:
        function: From tensors [N, ...] to a dict of tensors [N, ...].
        usual_rows: The N of most calls, which then need one chunk for each thread.
        device: Where it runs, such as "CPU:0".
    """

    def __init__(self, function: Callable[..., Tensors], usual_rows: int, device: str) -> None:
        if device.startswith("CPU") and usual_rows >= _MIN_ROWS_FOR_A_THREAD:
            self._threads = min(cpu_threads(), usual_rows // _MIN_ROWS_FOR_A_THREAD)
            blocks = math.ceil(usual_rows / _MAX_BLOCK_ROWS)
        else:
            self._threads = 1
            blocks = 1
        self._block_rows = math.ceil(usual_rows / blocks)
        self._blocks_in_a_chunk = math.ceil(blocks / self._threads)
        self._chunk_rows = self._blocks_in_a_chunk * self._block_rows
        self._of_rows = function
        self.function = Compiled(self._of_chunk, device)

    def __call__(self, *arrays: ndarray) -> dict[str, ndarray]:
        """The function's results [N, ...] for those arrays [N, ...]."""

        def run_chunk(start: int) -> dict[str, ndarray]:
            chunk = [self._padded(array[start : start + self._chunk_rows]) for array in arrays]
            return self.function({str(index): rows for index, rows in enumerate(chunk)})

        count = len(arrays[0])
        starts = range(0, count, self._chunk_rows)
        is_compiled = bool(self.function.traces)  # or else each thread would compile it
        threads = self._threads if is_compiled else 1
        results = []
        for first in range(0, len(starts), threads):
            own, *others = starts[first : first + threads]
            helped = _HELPERS.map(run_chunk, others)
            results += [run_chunk(own), *helped]
        return rows_of(joined(results), slice(count))

    def _padded(self, rows: ndarray) -> ndarray:
        if len(rows) == self._chunk_rows:
            return rows
        padded = np.zeros((self._chunk_rows, *rows.shape[1:]), rows.dtype)
        padded[: len(rows)] = rows
        return padded

    def _of_chunk(self, chunk: Tensors) -> Tensors:
        if self._blocks_in_a_chunk == 1:
            return self._of_block(list(chunk.values()))
        leading = [self._blocks_in_a_chunk, self._block_rows]
        blocks = [tf.reshape(rows, [*leading, *rows.shape[1:]]) for rows in chunk.values()]
        first = self._of_block([rows[0] for rows in blocks])  # traced for its dtypes alone
        dtypes = {name: result.dtype for name, result in first.items()}
        results = tf.map_fn(self._of_block, blocks, fn_output_signature=dtypes)
        return {
            name: tf.reshape(result, [self._chunk_rows, *result.shape[2:]])
            for name, result in results.items()
        }

    def _of_block(self, block: list[Tensor]) -> Tensors:
        return dict(self._of_rows(*map(decoded, block)))


class Outcome(NamedTuple):
    """What K updates on batches of B rows gave."""

    loss: float  # the mean over the updates
    delayed_loss: float | None  # the mean over the delayed updates, if there were any
    errors: ndarray  # [K, B]
    finished: list[ndarray]  # the results of `finish`


class Fused:
    """K updates in one compiled call.

    Args:
        update: Is run on each batch, and returns its loss and an error [B] for each row.
        device: Where they run, such as "CPU:0".
        delayed: Is run after every `delay`-th update, as TD3's policy is, and returns its loss.
        delay: 0 means never.
        finish: Is run on all the batches at the end. Any tensors that it returns are handed back.
    """

    def __init__(
        self,
        update: Callable[[Tensors], tuple[Tensor, Tensor]],
        device: str,
        delayed: Callable[[Tensors], Tensor] = lambda batch: 0.0,
        delay: int = 0,
        finish: Callable[[Tensors], list[Tensor] | None] = lambda batches: None,
    ) -> None:
        self._update = update
        self._delayed = delayed
        self._delay = delay
        self._finish = finish
        self.function = Compiled(self._all_updates, device)

    def __call__(self, batches: dict[str, ndarray], updates_before: int) -> Outcome:
        """`batches` are [K, B, ...], or [K, ...] for what a batch has one of."""
        count = len(batches["obs"])
        phase = 0  # the updates since the last delayed one
        delayed_count = 0
        if self._delay:
            phase = updates_before % self._delay
            delayed_count = (phase + count) // self._delay

        inputs = {**batches, "phase": np.array(phase, np.int32)}
        (total, delayed_total), errors, *finished = self.function(inputs)
        return Outcome(
            loss=float(total) / count,
            delayed_loss=float(delayed_total) / delayed_count if delayed_count else None,
            errors=errors,
            finished=finished,
        )

    def _all_updates(self, batches: Tensors) -> list[Tensor]:
        phase = batches.pop("phase")
        count, batch_size = batches["obs"].shape[:2]

        def body(index: Tensor, total: Tensor, delayed_total: Tensor, errors: Tensor) -> Tensor:
            batch = {name: decoded(rows[index]) for name, rows in batches.items()}
            loss, error = self._update(batch)
            delayed_loss = self._delayed_if_due(batch, phase, index)
            return index + 1, total + loss, delayed_total + delayed_loss, errors.write(index, error)

        start = 0, 0.0, 0.0, tf.TensorArray(tf.float32, count, element_shape=[batch_size])
        if count == 1:
            end = body(*start)
        else:
            end = tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)
        _, total, delayed_total, errors = end

        results = [tf.stack([total, delayed_total]), errors.stack()]
        finished = self._finish(batches)
        if finished:
            results += finished
        return results

    def _delayed_if_due(self, batch: Tensors, phase: Tensor, index: Tensor) -> Tensor:
        """The delayed update's loss, or 0 if this batch has none."""
        if self._delay == 0:
            return 0.0
        if self._delay == 1:
            return self._delayed(batch)
        is_due = tf.equal((phase + index + 1) % self._delay, 0)
        return tf.cond(is_due, lambda: self._delayed(batch), lambda: 0.0)
