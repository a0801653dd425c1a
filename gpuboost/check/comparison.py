"""Runs one case on both devices and compares what they gave."""

from dataclasses import dataclass, field

from gpuboost.check.cases import Case
from gpuboost.check.differences import array_difference, model_difference
from gpuboost.check.trial import STEPS, Trial, run_trial
from gpuboost.check.worker import Worker, WorkerError


@dataclass
class Comparison:
    """What one case showed: the times of both devices, and any differences, errors and warnings."""

    case: Case
    seconds: dict[str, tuple[float, float]] = field(default_factory=dict)  # by step: the CPU's and the GPU's
    differences: dict[str, str] = field(default_factory=dict)  # by step
    errors: dict[str, str] = field(default_factory=dict)  # by "CPU" or "GPU"
    warnings: list[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return bool(self.differences or self.errors)

    def add(self, cpu: Trial, gpu: Trial) -> None:
        """Note the errors, warnings and differences of one run on each device."""
        for side, trial in ("CPU", cpu), ("GPU", gpu):
            if trial.error:
                self.errors[side] = trial.error
            self.warnings = list(dict.fromkeys([*self.warnings, *(f"{side}, {text}" for text in trial.warnings)]))
        for step in cpu.results.keys() & gpu.results.keys():
            compare = model_difference if step == "fit" else array_difference
            if difference := compare(cpu.results[step], gpu.results[step]):
                self.differences[step] = difference


def compare_devices(case: Case, device: str, worker: Worker) -> Comparison:
    """Run the case twice on each device, and compare both runs.

    The first run compiles the kernels, for both devices at once. The second is timed, one device after the other.
    """
    comparison = Comparison(case)
    worker.submit(run_trial, case, device)
    cpu, gpu = run_trial(case, "cpu"), _receive(worker)
    comparison.add(cpu, gpu)
    if comparison.errors:
        return comparison
    if fit_difference := comparison.differences.get("fit"):
        comparison.differences = {"fit": fit_difference}  # two different models were bound to predict differently

    cpu = run_trial(case, "cpu")
    worker.submit(run_trial, case, device, cpu.results.get("fit"))
    gpu = _receive(worker)
    comparison.add(cpu, gpu)
    if not comparison.errors:
        comparison.seconds = {step: (cpu.seconds[step], gpu.seconds[step]) for step in STEPS}
    return comparison


def _receive(worker: Worker) -> Trial:
    """Wait for the GPU's trial. A crash of its process becomes the trial's error."""
    try:
        trial = worker.result()
    except WorkerError as error:
        trial = Trial(error=str(error))
    if trial.error:
        worker.stop()  # its CUDA context may be broken
    return trial
