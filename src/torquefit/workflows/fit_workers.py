"""The spare processes of `fit`, apart from it so that the command can start them sooner."""

from contextlib import AbstractContextManager

from torquefit.numerics.workers import Workers, workers


def fit_workers() -> AbstractContextManager[Workers]:
    """Up to two: one for the diagnosis, and one for the fit that is scored."""
    return workers(2, "torquefit.workflows.fit_models")
