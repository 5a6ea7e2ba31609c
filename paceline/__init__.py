"""The command line and the demo. It wires the other packages together."""
