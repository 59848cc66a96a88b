"""Person detection, tracking, segmentation and pose estimation, on arrays of video frames.

`chunks` splits a video into `VideoChunk`s, and `pipeline.track_people` turns the frames of one chunk into
`Person`s. Descriptors compute their features from these two classes. Nothing here is fitted to training data.

Frames are uint8 RGB of shape (n_frames, height, width, 3). A box is (left, top, right, bottom) in pixels. A
crop window is a square, given as (centre x, centre y, side) in pixels.
"""
