"""The default detector: forests that vote for each landmark, from coarse patches to fine ones.

Start at `detector.py`. docs/cascade.md gives the method, and docs/architecture.md the words that these modules use.
"""

from cytomorph.landmarks.cascade.detector import VotingCascade
from cytomorph.landmarks.cascade.settings import CascadeSettings

__all__ = ["CascadeSettings", "VotingCascade"]
