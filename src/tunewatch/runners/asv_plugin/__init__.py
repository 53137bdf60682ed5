"""The asv plugin, and all else that touches asv's internals.

asv.conf.json loads it with `"plugins": [".tunewatch.runners.asv_plugin"]`.
"""


def setup() -> None:
    """Called by asv once it has imported the plugin."""
    from tunewatch.runners.asv_plugin.hooks import install_hooks

    install_hooks()
