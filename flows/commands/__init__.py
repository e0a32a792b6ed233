"""The commands. Each imports its flow only when it runs, so that `--help` is quick."""
