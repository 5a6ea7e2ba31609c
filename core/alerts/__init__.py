"""What the tracker decides, as functions of plain data: what to measure, suspect, blame and close.

A commit is known here only by its position: its index along the branch's first-parent history.
"""
