"""The options of every command. They load no third-party library, so that `duac --help` is instant."""
