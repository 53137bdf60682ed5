"""The path under which asv.conf.json loads the plugin, which is in `tunewatch.asv`."""


def setup() -> None:
    """Install the plugin. asv calls this once it has imported the module."""
    from tunewatch.asv.hooks import install_hooks

    install_hooks()
