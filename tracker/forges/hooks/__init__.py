"""How each forge names an event and proves that it sent it. One module each, named in `known.py`."""
