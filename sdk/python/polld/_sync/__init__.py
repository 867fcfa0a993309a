# Written by sdk/generate.py from _async/__init__.py. Change that, and run it again.
