"""Landmark files in the formats that morphometricians use."""

from cytomorph.files.landmarks.reading import read_landmarks
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.landmarks.writing import output_format, write_landmarks

__all__ = ["LandmarkTable", "output_format", "read_landmarks", "write_landmarks"]
