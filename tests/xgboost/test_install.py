"""`install` and `python -m gpuboost.xgboost`. They change a process for good, so they run in new ones."""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import gpuboost.xgboost
from gpuboost.xgboost.__main__ import main
from tests.support.paths import CHECKOUT

SCRIPT = """
import atexit, json, pickle, sys
import joblib
import xgboost
from neighbour import GREETING


class Mine:
    pass


def fit_in_worker(kind):
    import xgboost.sklearn

    return xgboost.__spec__.name, kind(n_estimators=2).fit([[0], [1]], [0, 1])


if __name__ == "__main__":
    [(name, model)] = joblib.Parallel(2)([joblib.delayed(fit_in_worker)(xgboost.XGBRegressor)])
    with open("model.pickle", "wb") as file:
        pickle.dump(model, file)
    print(json.dumps([sys.argv, __file__, sys.path[0], GREETING, xgboost.__spec__.name, name]))
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
    sys.exit(7)
"""


def run(*arguments, cwd):
    search_path = os.pathsep.join([str(CHECKOUT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    environment = os.environ | {"PYTHONPATH": search_path.rstrip(os.pathsep), "MPLBACKEND": "agg"}
    command = [sys.executable, "-m", "gpuboost.xgboost", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_a_script_runs_as_under_python_and_so_do_its_workers(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    (folder / "script.py").write_text(SCRIPT)
    (folder / "neighbour.py").write_text("GREETING = 'hello'")
    arguments = ["project/script.py", "--", "-m", "--help", "two words"]

    result = run(*arguments, cwd=tmp_path)

    assert result.returncode == 7, result.stderr
    facts, at_exit = result.stdout.splitlines()
    assert json.loads(facts) == [arguments, str(folder / "script.py"), str(folder), "hello", *["gpuboost.xgboost"] * 2]
    assert at_exit == "<class '__main__.Mine'>"
    model = pickle.loads((tmp_path / "model.pickle").read_bytes())
    assert type(model) is gpuboost.xgboost.XGBRegressor
    assert model.predict([[0]]) < 0.5 < model.predict([[1]])


@pytest.mark.slow
def test_libraries_that_import_xgboost_work_unchanged(xgb, tmp_path):
    for library in "mlflow", "onnxmltools", "onnxruntime", "optuna_integration", "shap":
        if not importlib.util.find_spec(library):
            pytest.skip(f"needs {library}")
    (tmp_path / "real.pickle").write_bytes(pickle.dumps(xgb.XGBRegressor(n_estimators=1).fit([[0], [1]], [0, 1])))

    result = run("-m", "pytest", "-q", "--noconftest", Path(__file__).with_name("under_install.py"), cwd=tmp_path)

    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout


def test_install_refuses_to_follow_the_real_xgboost(xgb):
    search_path = list(sys.path)

    with pytest.raises(RuntimeError, match="real xgboost is already imported"):
        gpuboost.xgboost.install()

    assert (sys.modules["xgboost"], sys.path) == (xgb, search_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "required: script"), (["-m"], "required: script"), (["absent.py"], "can't open file 'absent.py'")],
)
def test_the_runner_says_what_is_missing(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["runner", *arguments])

    with pytest.raises(SystemExit, match="2"):
        main()

    assert message in capsys.readouterr().err
