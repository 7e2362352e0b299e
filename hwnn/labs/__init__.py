"""Course labs: students write the HDL for small networks, and hwnn's checker marks it.

Read `task` for the terms, `course` for the labs, and then `folder`, which makes and checks one student's.
To make it, `description` writes the skeletons and `handout` the page, with one of the `figures`. To check it,
`answers` finds the Verilog, `checking` simulates it, and `hints` compares a failure with known `mistakes`.
`grading` marks a whole class.
"""
