"""Places windows along recordings that have no labels, and cuts them a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from jaxhar.data.archive import open_source
from jaxhar.data.recording import Dataset, Stream
from jaxhar.data.video.cache import clips_of
from jaxhar.data.video.decode import MIN_FRAMES, sample_parts
from jaxhar.data.windows import Index, InputSpec, Windows, cut_windows

_LONGER_CLIP = 1.25  # A recording up to this many times the longest training clip is one clip.


@dataclass(frozen=True)
class Pace:
    """How the training examples lay along the leading stream, in its samples."""

    window: int  # For a model of whole clips, the usual clip.
    stride: int
    longest_clip: int = 0  # 0 for a model of windows.
    clip_seconds: float = 0.0  # The usual clip, where time is known.

    def window_for(self, stream: Stream) -> int:
        """All of a recording that is one clip. Videos differ in frame rate, so seconds decide."""
        if not self.longest_clip:
            return self.window
        timed = self.clip_seconds * (stream.rate or 0)
        window, count = round(timed) if timed else self.window, len(stream.values)
        too_coarse = window < min(MIN_FRAMES, self.window)
        short = count * self.window <= _LONGER_CLIP * self.longest_clip * window
        return count if short or too_coarse else window


def slide(count: int, window: int, stride: int, to_the_end: bool = False) -> np.ndarray:
    """`[windows, 2]` starts and stops. `to_the_end` adds one for the samples left over."""
    starts = np.arange(0, count - window + 1, stride)
    if to_the_end and len(starts) and starts[-1] + window < count:
        starts = np.append(starts, count - window)
    return np.stack([starts, starts + window], axis=1)


def index_of(spans: Sequence[np.ndarray]) -> Index:
    """From each recording's `[windows, 2]`."""
    recording = np.repeat(np.arange(len(spans)), list(map(len, spans)))
    (start, stop), blank = np.concatenate(spans).T, np.full(len(recording), "", object)
    return Index(recording, recording, start, stop, blank, blank, blank, blank)


def blocks(
    dataset: Dataset, index: Index, inputs: Mapping[str, InputSpec], size: int
) -> Iterator[Windows]:
    """The indexed windows in order, `size` at a time."""
    videos = {name: spec for name, spec in inputs.items() if spec.frame_size}
    frames = {name: _frames(dataset, index, spec) for name, spec in videos.items()}
    for first in range(0, len(index), size):
        rows = np.arange(first, min(first + size, len(index)))
        cut = cut_windows(dataset, index.take(rows), inputs)
        read = {name: np.stack(list(islice(own, len(rows)))) for name, own in frames.items()}
        yield Windows({**cut.streams, **read}, cut.lengths)


def _frames(dataset: Dataset, index: Index, spec: InputSpec) -> Iterator[np.ndarray]:
    """Each window's. A whole clip's are in the cache; those of its parts are decoded in turn."""
    for place, recording in enumerate(dataset.recordings):
        spans = np.stack([index.start, index.stop], axis=1)[index.recording == place]
        if len(spans) == 1:
            yield from clips_of([recording.video_digest], spec.length, spec.frame_size).read()
        elif len(spans):
            with open_source(dataset.path) as root:
                shares = spans / len(recording.first.values)
                clip = recording.clip_file(root)
                yield from sample_parts(clip, shares, spec.length, spec.frame_size)
