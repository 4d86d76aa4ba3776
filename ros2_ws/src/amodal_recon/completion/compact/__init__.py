"""The default completer: a small network that runs on a CPU."""
