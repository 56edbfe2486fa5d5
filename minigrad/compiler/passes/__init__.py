"""The steps from a recorded graph to a list of kernels with their memory, in order of use."""
