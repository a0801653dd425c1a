"""What programs ask of XGBoost's group of workers. Here there is always one."""

from gpuboost.xgboost.config import unsupported


def get_rank() -> int:
    """Return this worker's rank, which is always 0.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.collective.get_rank()
    0
    """
    return 0


def get_world_size() -> int:
    """Return the number of workers, which is always 1.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.collective.get_world_size()
    1
    """
    return 1


def is_distributed() -> bool:
    """Return whether there are several workers, which is never so.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.collective.is_distributed()
    False
    """
    return False


def communicator_print(message: object) -> None:
    """Print a line at once.

    Parameters
    ----------
    message : object
        What to print. White space at its ends is dropped.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.collective.communicator_print("round 1 is done")
    round 1 is done
    """
    print(str(message).strip(), flush=True)


def CommunicatorContext(**arguments: object) -> None:
    """Refuse to start a group of workers. To train on a cluster, use `gpuboost.dask`.

    Parameters
    ----------
    **arguments
        Ignored.

    Raises
    ------
    XGBoostError
        Always.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.collective.CommunicatorContext()
    Traceback (most recent call last):
    gpuboost.xgboost.config.XGBoostError: Distributed training is not supported by gpuboost.
    """
    raise unsupported("Distributed training")


init = CommunicatorContext
