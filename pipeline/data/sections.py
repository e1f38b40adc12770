"""Importing this registers the data side's section types."""

from pipeline.data.databases import folders, manifest, standard, tables
from pipeline.data.databases.vision import coco, masks, yolo
from pipeline.data.provider import section as provider
from pipeline.data.provider import statistics
from pipeline.data.tensors import hdf5, npz, raw_list

__all__ = [
    "coco",
    "folders",
    "hdf5",
    "manifest",
    "masks",
    "npz",
    "provider",
    "raw_list",
    "standard",
    "statistics",
    "tables",
    "yolo",
]
