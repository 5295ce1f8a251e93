"""The page on which knees are proofread."""
