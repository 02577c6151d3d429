"""The public result type of `evaluate`: the measurements, plus shortcuts to their renderers."""

from threading import Event

from ..concurrency import ProgressCallback, validate_callbacks
from ..file_output import StrPath
from .reports.tables import Table, build_evaluation_tables, write_scores_csv
from .results import EvaluationResults


class Evaluation(EvaluationResults):
    """The retrieval quality of a store. `EvaluationResults` describes the attributes."""

    def tables(self) -> list[Table]:
        """Return the main measurements as tables of plain text."""
        return build_evaluation_tables(self)

    def to_csv(self, path: StrPath, overwrite: bool = False) -> None:
        """Write one row per method, ranking and label. The row without a label is the mean.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether an existing file may be replaced.
        """
        write_scores_csv(self, path, overwrite)

    def to_html(
        self,
        path: StrPath,
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> None:
        """Write the report as one self-contained file, reading sample images where available.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether an existing file may be replaced.
        progress
            Called with (completed, total, description).
        stop
            Once set, the call raises `CancelledError` and writes nothing.
        """
        from .reports.store_report import write_store_report  # imports matplotlib

        write_store_report(self, path, overwrite, validate_callbacks(progress, stop), stop)
