"""The methods behind `optimize` and `integrate`.

newton.py       finds a root or a minimum, and differentiates it
steps.py        takes an ODE from one time to the next
jumps.py        finds a sudden change in the slope, which a derivative could miss
sensitivity.py  differentiates an ODE, by solving a larger one
adjoint.py      goes back through its steps instead, for a gradient by many numbers
"""
