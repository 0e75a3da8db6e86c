"""Reads video clips: their frames, and the pose of the person in them.

A recording only names its clip. Frames are decoded and poses are detected when a model asks for
the stream `video` or `pose` (see `source.with_clip_streams`), and the results are cached.
"""
