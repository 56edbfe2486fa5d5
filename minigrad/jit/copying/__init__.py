"""How each kind of object enters a sandbox. `copies.py` chooses among these.

scopes.py         functions and modules, with `introspection.py` for the built-ins
classes.py        classes, and `attributes.py` their instances
containers.py     lists, dicts and sets, and `long.py` those that hold data
numerics.py       arrays and Values
foreign.py        pandas and its like
proxies.py        what stands in for those, and for whatever is refused if it is used
primitives.py     the user's code that runs outside the sandbox, and `reach.py` what that can read
"""
