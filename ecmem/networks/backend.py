"""TensorFlow, imported quietly and on first use. Every other module takes `tf` from here."""

import gc
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from ecmem.core.errors import InputError
from ecmem.core.machine import environment, usable_cores
from ecmem.networks.code_cache import caching_code
from ecmem.networks.forks import refusing_an_inherited_tensorflow
from ecmem.networks.programs import require_room_for_an_agent

__all__ = ["GPU_TURN", "Tensor", "barrier", "cpu_threads", "select_device", "tf"]

GPU_TURN = "ECMEM_GPU_TURN"  # numbers processes that run side by side, so that they share the GPUs

_STDERR = 2  # the file descriptor


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back what TensorFlow's C++ writes before it reads its log level, unless it fails."""
    user_wants_notices = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    if user_wants_notices:
        yield
        return
    real_stderr = os.dup(_STDERR)
    with tempfile.TemporaryFile() as notices, environment(TF_CPP_MIN_LOG_LEVEL="3"):
        os.dup2(notices.fileno(), _STDERR)
        try:
            yield
        except Exception:
            notices.seek(0)
            os.write(real_stderr, notices.read())
            raise
        finally:
            os.dup2(real_stderr, _STDERR)
            os.close(real_stderr)


def _import_tensorflow() -> ModuleType:
    """Import TensorFlow without Keras, which would take as long again.

    `tf.keras` loads Keras when it is first used.
    """
    if "tensorflow" in sys.modules or "keras" in sys.modules:
        return importlib.import_module("tensorflow")
    # TensorFlow imports this module last, and goes on without it if that fails.
    keras_module = "keras.src.optimizers"
    sys.modules[keras_module] = None  # type: ignore[assignment]
    was_collecting = gc.isenabled()
    gc.disable()  # or else it would look through all that is loaded, again and again
    try:
        with _quietly():
            return importlib.import_module("tensorflow")
    finally:
        del sys.modules[keras_module]
        if was_collecting:
            gc.enable()


class _LazyTensorFlow:
    """Stands for TensorFlow, so that a process which only plans or acts never loads it."""

    def __getattr__(self, name: str) -> Any:
        is_inspection = name.startswith("__") and name != "__version__"
        if is_inspection:
            raise AttributeError(name)
        member = getattr(_import_tensorflow(), name)
        setattr(self, name, member)
        return member


tf: Any = _LazyTensorFlow()

Tensor = Any  # TensorFlow has no type annotations


def barrier(tensor: Tensor) -> Tensor:
    """The same tensor, which XLA may not merge with what uses it."""
    if _import_tensorflow().__internal__.get_enclosing_xla_context() is None:
        return tensor
    from tensorflow.compiler.tf2xla.python.xla import optimization_barrier

    return optimization_barrier(tensor)[0]


def cpu_threads() -> int:
    """How many threads TensorFlow may use for one operation."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    if chosen:
        return chosen
    from_environment = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    if from_environment:
        return from_environment
    return usable_cores()


def select_device(device: str, threads: int | None) -> str:
    """Make TensorFlow ready for a new agent, and return the name of its device, such as "GPU:0".

    Args:
        device: "auto", or a name such as "cpu", "gpu" or "cuda:1".
        threads: How many threads an operation may use, if TensorFlow has not started yet.
    """
    require_room_for_an_agent()
    with caching_code(threads):  # TensorFlow reads XLA's flags at the first call of any kind
        if threads:
            _set_threads(threads)
        available = _start_devices()

    wanted = device.upper().lstrip("/").replace("CUDA", "GPU")
    gpus = [name for name in available if name.startswith("GPU:")]
    if gpus and wanted in ("AUTO", "GPU"):
        return gpus[int(os.environ.get(GPU_TURN, 0)) % len(gpus)]
    if wanted == "AUTO":
        return "CPU:0"
    if ":" not in wanted:
        wanted += ":0"
    if wanted not in available:
        choices = ", ".join(available).lower()
        raise InputError(f"there is no device {device!r}; use auto or {choices}")
    return wanted


def _set_threads(threads: int) -> None:
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    except RuntimeError:
        logging.getLogger("ecmem").warning(
            "threads=%d has no effect: TensorFlow has already started in this process", threads
        )


def _start_devices() -> list[str]:
    """Start TensorFlow's runtime, unless it runs already, and return the names of its devices."""
    with _quietly():
        for gpu in tf.config.list_physical_devices("GPU"):
            with suppress(RuntimeError):  # it has started, so the user's own choice stands
                tf.config.experimental.set_memory_growth(gpu, True)
        with refusing_an_inherited_tensorflow():
            devices = tf.config.list_logical_devices()
    return [device.name.removeprefix("/device:") for device in devices]
