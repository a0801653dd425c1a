"""What programs ask of XGBoost's group of workers. Here there is always one."""

from gpuboost.xgboost.config import unsupported


def get_rank() -> int:
    return 0


def get_world_size() -> int:
    return 1


def is_distributed() -> bool:
    return False


def communicator_print(message: object) -> None:
    print(str(message).strip(), flush=True)


def CommunicatorContext(**arguments: object) -> None:
    raise unsupported("Distributed training")


init = CommunicatorContext
