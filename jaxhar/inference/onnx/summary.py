"""What `export` prints at the end."""

from pathlib import Path

from jaxhar.core.errors import listing, printable_lines
from jaxhar.data.compatibility import units_of
from jaxhar.data.windows import InputSpec
from jaxhar.inference.onnx.check import BATCH_SIZES, WINDOWS, Difference
from jaxhar.inference.onnx.signature import OUTPUT, example_inputs
from jaxhar.inference.onnx.translate import OPSET
from jaxhar.models.task import Task


def export_summary(task: Task, output: Path, found: Difference) -> str:
    lines = [f"wrote {output} ({output.stat().st_size / 1e6:.2f} MB, opset {OPSET})"]
    for name, x in example_inputs(task).items():
        about = _about(task.inputs[name]) if name in task.inputs else "samples before the padding"
        lines.append(f"  input   {name} {x.dtype} [{listing(['batch', *x.shape])}]: {about}")
    return printable_lines(
        [
            *lines,
            f"  output  {OUTPUT} float32 [batch, {len(task.classes)}]: {listing(task.classes, 6)}",
            f"checked in onnxruntime on {WINDOWS} made-up windows, in batches of "
            f"{listing(BATCH_SIZES)}: largest difference in probability {found.largest:.1e}",
        ]
    )


def _about(spec: InputSpec) -> str:
    pairs = zip(spec.channels, units_of(spec), strict=True)
    channels = listing((f"{name} ({unit})" if unit else name for name, unit in pairs), 6)
    return f"{channels} at {spec.rate:g} Hz" if spec.rate else channels
