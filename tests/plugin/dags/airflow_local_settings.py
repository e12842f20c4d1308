"""A user's own hook, of the kind that replaces what was there."""


def pod_mutation_hook(pod):
    pod.metadata.annotations = {"team": "finance"}
