"""Finds poses with MediaPipe. It runs in an environment of its own, which has no jaxhar.

It writes one byte when it is ready. Then, for each frame, it reads three int32 (whether a new clip
begins, the height and the width) and the RGB bytes. It answers with x and y of 33 landmarks as
float32 fractions of the width and height, or with NaN if there is nobody in the frame.
"""

import os
import struct
import sys

import numpy as np


def main() -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Whatever the library prints stays out of the answers.
    from mediapipe.python.solutions.pose import Pose

    with Pose(smooth_landmarks=False) as tracker:
        answers.write(b"\0")
        while header := requests.read(12):
            begins, height, width = struct.unpack("3i", header)
            if begins:
                tracker.reset()
            pixels = np.frombuffer(requests.read(height * width * 3), np.uint8)
            found = tracker.process(pixels.reshape(height, width, 3)).pose_landmarks
            points = [(p.x, p.y) for p in found.landmark] if found else np.full((33, 2), np.nan)
            answers.write(np.array(points, np.float32).tobytes())


if __name__ == "__main__":
    main()
