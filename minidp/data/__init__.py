"""Labelled frames: reading, checking and batching them."""

from minidp.data.dataset import Batch, Dataset
from minidp.data.frame import Frame
from minidp.data.sampling import Sampler, split
from minidp.data.sources import read_frames, require_label

__all__ = ["Batch", "Dataset", "Frame", "Sampler", "read_frames", "require_label", "split"]
