"""How each kind of object enters a sandbox. `copies.py` chooses among these.

scopes.py         functions and modules, with `introspection.py` and `exits.py`
classes.py        classes, with `versions.py`, and `attributes.py` their instances
containers.py     lists, dicts and sets, and `long.py` those that hold data
numerics.py       arrays and Values
foreign.py        pandas and its like, and `tables.py` the tables that come from outside
opaque.py         whatever cannot be followed, which is refused if it is used
primitives.py     the user's code that runs outside the sandbox, as `callbacks.py` is too
"""
