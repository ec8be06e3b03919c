"""Carries autograd graphs across a move.

A node remembers the device of its gradients, and the engine refuses any other. So after a move each
node is replaced by a proxy on the new device, with the same edges and hooks. The proxy calls the
old node only for its formula.
"""
