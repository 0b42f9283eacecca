"""Each command's options. The work is imported late, so that `--help` is instant."""
