"""Detection of a display on which napari can open a window."""

import subprocess
import sys

_PROBE_SCRIPT = """
from qtpy.QtGui import QGuiApplication, QOpenGLContext
app = QGuiApplication([])
raise SystemExit(app.platformName() in ("offscreen", "minimal") or not QOpenGLContext().create())
"""


def can_open_window() -> bool:
    """Return whether OpenGL windows work. A subprocess tests it: Qt aborts without a display."""
    return not subprocess.run([sys.executable, "-c", _PROBE_SCRIPT], capture_output=True).returncode
