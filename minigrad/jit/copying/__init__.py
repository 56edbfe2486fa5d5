"""How each kind of object enters a sandbox. `copies.py` chooses among these.

scopes.py         functions, modules and the built-ins
classes.py        classes and their instances
containers.py     lists, dicts and sets
numerics.py       arrays and Values
proxies.py        pandas and its like, and whatever is refused if it is used
primitives.py     the user's code that runs outside the sandbox
"""
