"""The routes for model cards, health probes and metrics. None of them waits in the work queue."""

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from facepin.aligner import Aligner
from facepin.http.errors import NotReadyError
from facepin.http.service import service_of
from facepin.model.card import ModelCard
from facepin.pipeline.locator import Locator
from facepin.pipeline.options import CommonOptions
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import offered_includes


class VersionedCard(ModelCard):
    name: str
    version: str = Field(description="The first 12 digits of the file's checksum")


class ModelInfo(VersionedCard):
    points: int
    size_bytes: int
    regions: dict[str, list[int]] = Field(description="The points of each named region")
    includes: list[str] = Field(description="The values of `include` that this model supports")
    needs_boxes: bool = Field(description="Whether this model refuses an image without boxes")


class ModelList(BaseModel):
    default: str
    detector: bool = Field(description="Whether the service has a face detector")
    detector_card: VersionedCard | None = Field(description="The detector's data and terms")
    models: list[ModelInfo]


class Health(BaseModel):
    status: str


async def list_models(request: Request) -> ModelList:
    """List the loaded models, each with its training data and terms of use."""
    pipeline = service_of(request).pipeline
    detector_card = None
    if detector := pipeline.detector:
        card = dict(detector.card)
        detector_card = VersionedCard(name=detector.name, version=detector.version, **card)
    return ModelList(
        default=pipeline.default.name,
        detector=pipeline.detector is not None,
        detector_card=detector_card,
        models=[_describe(aligner, pipeline) for aligner in pipeline.aligners.values()],
    )


async def get_model(request: Request, name: str) -> ModelInfo:
    """Describe one loaded model."""
    pipeline = service_of(request).pipeline
    return _describe(pipeline.aligner(name), pipeline)


async def liveness() -> Health:
    """Liveness probe: succeeds as long as the process is responsive."""
    return Health(status="ok")


async def readiness(request: Request) -> Health:
    """Readiness probe: succeeds from the end of start-up until shutdown begins."""
    if service_of(request).group.stop_signal:
        raise NotReadyError("the service is shutting down")
    return Health(status="ok")


async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(service_of(request).metrics.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _describe(aligner: Aligner, pipeline: Pipeline) -> ModelInfo:
    card = aligner.card
    return ModelInfo(
        name=aligner.name,
        version=aligner.version,
        points=len(card.point_names),
        size_bytes=aligner.size_bytes,
        regions=dict(aligner.scheme.regions) if aligner.scheme else {},
        includes=offered_includes(aligner),
        needs_boxes=not Locator(aligner, pipeline.detector, CommonOptions()).can_search,
        **dict(card),
    )
