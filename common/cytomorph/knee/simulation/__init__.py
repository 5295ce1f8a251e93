"""MR-like scans painted from label maps, for when real scans with labels are not to be had."""

from cytomorph.knee.choices import Contrast
from cytomorph.knee.simulation.scanner import Simulated, simulate_scan

__all__ = ["Contrast", "Simulated", "simulate_scan"]
