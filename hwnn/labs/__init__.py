"""Course labs: students write the HDL for small networks, and hwnn's checker marks it.

`course` defines the labs, `folder` makes and checks one student's folder, and `grading` marks a class.
"""
