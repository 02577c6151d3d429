"""The live areas that the class list displays."""

from .annotations import AnnotationModel
from .segmentation import SegmentationModel


def format_class_areas(
    annotation: AnnotationModel, prediction: SegmentationModel
) -> tuple[str, dict[int, str]]:
    """Format the areas of what is on the canvas.

    Parameters
    ----------
    annotation, prediction
        The prediction's areas are used while it is visible, and the annotations' otherwise.

    Returns
    -------
    heading : str
        Names the source of the areas.
    areas : dict
        The text for each class value, in mm² if the image is calibrated and in pixels if not.
    """
    heading, pixel_counts = "Annotated", annotation.annotated_areas
    if prediction.areas is not None and prediction.display.visible:
        heading, pixel_counts = (
            "Predicted",
            {row.value: row.pixel_count for row in prediction.areas},
        )
    mpp = annotation.source.mpp if annotation.source else None
    return heading, {value: format_area(count, mpp) for value, count in pixel_counts.items()}


def format_area(pixel_count: float, mpp: float | None) -> str:
    """Return `pixel_count` as an area at `mpp` micrometres per pixel, or in pixels for None."""
    if mpp is None:
        return f"{pixel_count:,.0f} px"
    area_mm2 = pixel_count * (mpp / 1000) ** 2
    if 0 < area_mm2 < 0.001:
        return f"{area_mm2 * 1e6:,.0f} µm²"
    return f"{area_mm2:,.{3 if area_mm2 < 10 else 1}f} mm²"
