"""Find the first module that computes something else, when both sides give it equal inputs."""
