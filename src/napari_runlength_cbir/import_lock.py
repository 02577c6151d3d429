"""The lock that serializes imports of scikit-learn."""

from threading import RLock

SKLEARN_IMPORT_LOCK = RLock()
"""Hold it around each import of scikit-learn, or of a library that imports it, and nothing else.

Its submodules import each other, and Python locks each module separately. Two threads that import
different submodules for the first time can therefore deadlock, or see a partial module.
"""
