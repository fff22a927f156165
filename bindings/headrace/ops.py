"""Native pipelines and collations. Each is an ordinary callable."""

from headrace._ops.collation import ListedBatch, PaddedBatch
from headrace._ops.images import ImagePipeline
from headrace._ops.speech import SpeechPipeline
from headrace._ops.volumes import VolumePipeline

__all__ = ["ImagePipeline", "ListedBatch", "PaddedBatch", "SpeechPipeline", "VolumePipeline"]
