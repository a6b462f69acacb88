"""A fit's file. The manual's reference describes the format, which every later release must open.

Each module writes one part of it and reads that part back, by explicit code and under names of the
format's own, so that changing a class never changes the format. Reading trusts nothing: every array is
checked against the sizes that the model and its keys imply, since kernels do not check their bounds.
"""
