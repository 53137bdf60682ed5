"""The nightly job, which tries what is new and advises on it."""
