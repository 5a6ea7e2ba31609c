"""What can be read about the machine, its GPUs and the engine's processes. What cannot is None."""
