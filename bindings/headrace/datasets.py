"""Datasets that Headrace's loader runs on C threads. Each is an ordinary torch dataset too."""

from headrace._datasets.detection import CocoDetection
from headrace._datasets.sources import FileList, Folder, Shards, Volumes

__all__ = ["CocoDetection", "FileList", "Folder", "Shards", "Volumes"]
