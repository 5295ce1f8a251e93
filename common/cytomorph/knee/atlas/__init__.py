"""Mean shapes of the bones, in which a vertex means the same place in every knee."""
