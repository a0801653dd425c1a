"""Fit a Dask data frame on two workers with early stopping, and compare the model with that of one process."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from gpuboost import GPUBoostRegressor
from gpuboost.dask import DaskGPUBoostRegressor

N_ROWS = 4000
FEATURES = ["town", "area"]


def main() -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.choice(["Lima", "Oslo", "Pune"], N_ROWS), "area": rng.uniform(30, 200, N_ROWS)})
    table["price"] = table["area"] * (2 + (table["town"] == "Oslo")) + rng.normal(0, 30, N_ROWS)
    params = {"max_depth": 3, "learning_rate": 0.3, "early_stopping_rounds": 5}

    # These workers are threads, which start at once. For a real cluster, use Client("tcp://scheduler:8786").
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None):
        frame = dd.from_pandas(table, npartitions=4).persist()  # or dd.read_parquet(...)
        model = DaskGPUBoostRegressor(**params).fit(frame[FEATURES], frame["price"])
        predictions = model.predict(frame[FEATURES]).compute()

    local = GPUBoostRegressor(**params).fit(table[FEATURES], table["price"])
    assert np.array_equal(predictions, local.predict(table[FEATURES]))
    print(f"Early stopping kept {model.booster_.n_rounds} rounds, which predict the same bits as in one process.")


if __name__ == "__main__":
    main()
