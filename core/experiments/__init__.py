"""Experiments that answer a question: what a file defines, which job comes next, and what the answer is.

All of it is a function of the definition and the launches so far, so the command and the tracker share it.
"""
