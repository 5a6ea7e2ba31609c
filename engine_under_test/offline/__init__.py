"""The driver for offline cases. It has a folder to itself, as a script can import its neighbours."""
