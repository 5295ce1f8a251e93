"""The page on which landmarks are placed and corrected."""
