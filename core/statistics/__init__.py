"""Pure statistics: the steps in one series, and the comparison of two arms measured in rounds."""
