"""Writing a model as an ONNX file.

symbols.py   a stand-in for the model's input, which notes ONNX's operators for each op
rules.py     which operators those are, with layers.py for whole layers
sizes.py     makes one graph for any number of rows, out of the notes for a few numbers
file.py      `export` itself, which checks the file against the model
"""

from .file import export

__all__ = ["export"]
