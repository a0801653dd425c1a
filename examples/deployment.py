"""Serve a saved model as a WSGI application that takes JSON, and send it requests without a network.

Any WSGI server can run such an application, such as Gunicorn or the standard library's `wsgiref.simple_server`.
"""

import io
import json
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost import Booster, Dataset, train

type Application = Callable[[dict[str, Any], Callable[..., Any]], list[bytes]]


def make_application(path: str) -> Application:
    booster = Booster.load(path).warm_up()

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
        try:
            records = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
            status, answer = "200 OK", {"prices": booster.predict(records).tolist()}
        except (ValueError, TypeError) as error:
            status, answer = "400 Bad Request", {"error": str(error)}
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]

    return application


def post(application: Application, request: Any) -> dict[str, Any]:
    """Call the application as a server would, and print and return its answer."""
    body = json.dumps(request).encode()
    environ = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
    (answer,) = application(environ, lambda status, headers: print(status, end=" "))
    print(answer.decode())
    return json.loads(answer)


rng = np.random.default_rng(0)
town, area, days = rng.choice(["Lima", "Oslo", "Pune"], 1000), rng.uniform(30, 200, 1000), np.arange(1000)
X = {"town": town, "area": area, "sold": np.datetime64("2022-01-01") + days.astype("m8[D]")}
model = train(Dataset(X, 2 * area + 100 * (town == "Oslo") + 0.1 * days), n_estimators=100)

with tempfile.TemporaryDirectory() as folder:
    model.save_model(f"{folder}/model.gpuboost")
    service = make_application(f"{folder}/model.gpuboost")

house = {"town": "Oslo", "area": 80, "sold": "2024-06-01T09:30:00Z"}
(price,) = post(service, house)["prices"]
assert abs(price - 350) < 30  # 160 for the area, 100 for Oslo and about 90 for the date

# A new town and a missing area are fine, and a record's answer does not depend on its neighbours.
assert post(service, [house, house | {"town": "Baku", "area": None}])["prices"][0] == price
assert "Did you mean 'area'?" in post(service, {"town": "Oslo", "areas": 80, "sold": None})["error"]
