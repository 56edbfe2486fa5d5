"""Values, the graph that they record, and the pass back through it.

Read `value.py`, `graph.py` and `backward.py`, in that order. Each other file adds one thing:

storage.py, operands.py   a graph keeps the numbers that it saw, whatever changes later
accumulate.py             adding up gradients, and undoing broadcasting
writes.py, indexing.py    `v[i]`, `v[i] = w` and `v += w`, and the views that follow them
interop.py, tables.py     how a Value meets Python, NumPy and pandas
safeguards.py             runs the pass with `masks.py`, `anomaly.py` and `pairing.py`
squares.py, nested.py     for higher derivatives, and for derivatives inside `vmap`
snapshot.py               saving and restoring Values
scalars.py                a faster way for Python floats, which changes no result
"""
