"""The colour map of a heat map."""

HEAT_STOPS = (0.0, 0.25, 0.49, 0.5, 0.75, 1.0)
"""Positions from zero similarity (0) through the threshold (0.5) to twice the threshold (1)."""

HEAT_COLORS = (
    (0.0, 0.5, 1.0, 0.0),
    (0.0, 0.5, 1.0, 0.0),
    (0.0, 0.6, 1.0, 0.35),
    (0.0, 0.8, 0.35, 0.9),
    (0.5, 0.95, 0.1, 1.0),
    (1.0, 1.0, 0.0, 1.0),
)
"""RGBA from 0 to 1 at each stop."""

HEAT_OPACITY = 0.55
