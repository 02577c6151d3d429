"""The hint that tells the user what to do next."""

from ...limits import UNFAMILIAR_WARNING_FRACTION
from .annotations import AnnotationModel
from .segmentation import SegmentationModel
from .selection import NO_IMAGE
from .tools import PREDICTION_KEY


def describe_next_step(annotation: AnnotationModel, prediction: SegmentationModel) -> str:
    """Return one or two sentences on how to proceed from `annotation` and `prediction`."""
    if annotation.annotations is None:
        if annotation.database is None or annotation.runner.is_busy:
            return ""
        return annotation.runner.status or NO_IMAGE
    if not prediction.display.visible:
        return f"The prediction is hidden and paused. To show it, press {PREDICTION_KEY}."
    if (segmentation := prediction.segmentation) is not None:
        hint = "Paint over mistakes to correct them. Areas has the measurements."
        if prediction.segmenter is None:
            return hint
        if (fraction := segmentation.unfamiliar_fraction) >= UNFAMILIAR_WARNING_FRACTION:
            hint = f"{fraction:.0%} of this slide is unlike its training images. {hint}"
        return f"The loaded segmenter is applied. {hint}"
    if not len(annotation.classes):
        return "Type a class name above and press Enter, then paint a few strokes on that tissue."
    if len(annotation.classes) == 1:
        return "Paint a few strokes, then add a second class: the slide fills in from two."
    return "Click a class, and paint a few strokes. The slide fills in once two classes have some."
