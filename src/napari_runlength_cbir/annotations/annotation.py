"""Labelled regions: the values that readers return and that writers and stores accept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real

from ..errors import CbirError
from ..images.regions import Region
from .colors import Color


@dataclass(frozen=True)
class Annotation:
    """A labelled region of an image.

    Attributes
    ----------
    region
        The area, line or points, in level-0 pixels.
    label
        The class name. In a store it is the disease label.
    category
        The perceptual category, which only a store uses.
    """

    region: Region
    label: str | None = None
    category: str | None = None


@dataclass(frozen=True)
class Feature(Annotation):
    """An annotation with the further attributes of an object in an annotation file.

    Attributes
    ----------
    name
        The name of the object, as opposed to that of its class.
    color
        The RGB colour of its class, from 0 to 255.
    predicted
        True for an accepted prediction, false for a drawn object.
    properties
        Further JSON values to write among its GeoJSON properties.
    """

    name: str | None = None
    color: Color | None = None
    predicted: bool = False
    properties: Mapping[str, object] | None = field(default=None, compare=False)


def coerce_to_feature(annotation: Annotation) -> Feature:
    """Validate an annotation and return it as a `Feature`. A numeric label becomes text."""
    if not isinstance(annotation, Annotation) or not isinstance(annotation.region, Region):
        raise CbirError(
            f"annotations has a value of type {type(annotation).__name__} that is not an "
            "annotation of a Region. Use Annotation(region, label)."
        )
    feature = annotation if isinstance(annotation, Feature) else Feature(**vars(annotation))
    label: object = feature.label
    if label is None or isinstance(label, str):
        return feature
    if not isinstance(label, Real):
        raise CbirError(f"label must be a string, got {type(label).__name__}.")
    return replace(feature, label=str(label))


def coerce_to_features(annotations: Annotation | Iterable[Annotation]) -> list[Feature]:
    """Validate one annotation, or an iterable of them, and return a list of features."""
    values = annotations if isinstance(annotations, Iterable) else [annotations]
    return [coerce_to_feature(annotation) for annotation in values]
