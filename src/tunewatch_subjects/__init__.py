"""The home of measured code that no library supplies.

Unlike the rest of tunewatch, this package is taken from each commit under measurement.
"""
