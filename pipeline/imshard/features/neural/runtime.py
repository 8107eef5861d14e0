"""Run ONNX graphs, each on the calling thread alone: the workers supply the parallelism."""

from pathlib import Path
from typing import Any

from imshard.errors import ModelError


def open_session(model: Path | bytes) -> Any:
    """An ONNX Runtime session, which any number of threads may run at once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Every failure is also raised.
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common base.
        name = model if isinstance(model, Path) else "the result"
        raise ModelError(f"{name} is not an ONNX model that can be run: {first_line(error)}.") from error


def first_line(error: Exception) -> str:
    """Enough of another library's message to quote inside a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".: ")
