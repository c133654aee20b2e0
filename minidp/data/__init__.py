"""Labelled frames: reading, checking and batching them."""

from minidp.data.dataset import Batch, Dataset
from minidp.data.frame import Frame
from minidp.data.frames import Data, Frames, read_data, read_frames, require_label
from minidp.data.sampling import Sampler, split
