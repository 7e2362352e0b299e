"""Grading a class's untrusted submissions.

`classroom` starts a `worker` process for each student, under `resource_limits`. Only that process reads the
`submission`, and it never runs a student's Python. `marks` holds the results.
"""
