"""Native pipelines and collations. Each is an ordinary callable."""

from headrace._native.collation import ListedBatch, PaddedBatch
from headrace._native.images import ImagePipeline
from headrace._native.speech import SpeechPipeline
from headrace._native.volumes import VolumePipeline

__all__ = ["ImagePipeline", "ListedBatch", "PaddedBatch", "SpeechPipeline", "VolumePipeline"]
