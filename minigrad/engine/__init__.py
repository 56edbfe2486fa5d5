"""Values, the graph that they record, and the pass back through it."""
