"""`ulpgate.audit`: each call of a live training step, judged on its own inputs."""
