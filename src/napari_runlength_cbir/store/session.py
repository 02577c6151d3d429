"""The state that the parts of an open `Store` share."""

from ..errors import CancelledError, StoreDamagedError
from .database import Database, read_state
from .report import AddReport, Failure
from .scrubbing import Scrubber
from .settings import Settings
from .snapshot import SnapshotCache


class StoreSession:
    """An open store's database and caches.

    Attributes
    ----------
    requested_resolution
        The `resolution` with which the store was opened. It outlasts the removal of every item.
    """

    def __init__(self, database: Database, requested_resolution: float | None) -> None:
        self.database = database
        self.requested_resolution = requested_resolution
        self.snapshots = SnapshotCache(database)
        self.scrubber = Scrubber(database)

    def read_settings(self) -> Settings:
        """Return the store's current settings."""
        with self.database.read() as db:
            return Settings.from_json(read_state(db).settings)

    def finish_update(self, report: AddReport) -> None:
        """Scrub replaced text and save the derived data, recording any damage in `report`."""
        self.scrubber.scrub_now()
        try:
            report.notes += self.snapshots.save_derived_data()
        except CancelledError:
            report.cancelled = True
        except StoreDamagedError as error:
            report.failed.append(Failure(self.database.path, error))
