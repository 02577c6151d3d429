"""The registry of signature methods, and a method bound to its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Self

import numpy as np

from ..errors import ArgumentError, get_registry_entry
from ..images.sample import Corners, Sample
from .method import Method, Signatures

# Method name -> module in this package. Each module defines METHOD, and is imported on first use.
METHODS = {
    "multiscale": "multiscale.signature",
    "zheng": "zheng",
    "histogram": "histogram",
    "assert": "assert_features.general",
    "assert-lung": "assert_features.lung",
}
DEFAULT_METHOD = "multiscale"


@dataclass(frozen=True)
class FeatureExtractor:
    """A signature method bound to its parameters. It is cheap to send to a worker process.

    Attributes
    ----------
    name
        A key of `METHODS`.
    parameters
        The value of every parameter of the method.
    """

    name: str
    parameters: Mapping[str, object]

    @classmethod
    def from_name(cls, name: str | None = None, /, **parameters: object) -> Self:
        """Validate the names of a method and of its parameters, and fill in the defaults.

        Parameters
        ----------
        name
            A key of `METHODS`, or None for `DEFAULT_METHOD`.
        **parameters
            Overrides of the method's defaults.

        Returns
        -------
        FeatureExtractor
            The method with a value for every parameter.
        """
        name = DEFAULT_METHOD if name is None else name
        get_registry_entry(METHODS, name, "method")  # before `name`, of any type, is hashed
        defaults = _load_method(name).parameters
        if unknown_names := parameters.keys() - defaults.keys():
            raise ArgumentError(
                f"The method {name!r} has no parameter {min(unknown_names)!r}. "
                f"Its parameters are: {', '.join(defaults) or 'none'}."
            )
        return cls(name, {**defaults, **parameters})

    @property
    def method(self) -> Method:
        """The declaration of the method."""
        return _load_method(self.name)

    def compute_signature(self, sample: Sample) -> Signatures:
        """Return the (features,) signature of `sample`."""
        return self.method.sign(sample, **self.parameters)

    def compute_window_signatures(
        self, patch: Sample, corners: Corners, shape: tuple[int, int]
    ) -> Signatures:
        """Compute the signatures of equally sized windows of one sample.

        Parameters
        ----------
        patch
            The pixels. A window without a valid pixel counts as zeros.
        corners, shape
            The (n, 2) first row and column of each window, and their (h, w). All lie in `patch`.

        Returns
        -------
        numpy.ndarray
            (n, features).
        """
        if patch.mask is None and self.method.sign_windows is not None:
            return self.method.sign_windows(patch, corners, shape, **self.parameters)
        return np.stack([self.compute_signature(patch.crop_window(c, shape)) for c in corners])

    def list_feature_names(self, kind: str) -> list[str]:
        """Return the "block/name" of each feature, for the pixel kind `kind`."""
        return self.method.features(kind, **self.parameters)


@cache
def _load_method(name: str) -> Method:
    """Import the module that is registered as `name`, and return its `METHOD`."""
    module_name = get_registry_entry(METHODS, name, "method")
    method: Method = import_module(f".{module_name}", __package__).METHOD
    return method
