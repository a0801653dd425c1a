"""A table whose signal lies in derived features, and models that have one of each kind."""

import numpy as np
import pandas as pd

from gpuboost import Dataset, train
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import (
    Arithmetic,
    CategoryCount,
    CategoryPair,
    CategoryTerm,
    NumericTerm,
    Projection,
)
from gpuboost.utils.arrays import to_host

INPUTS = ["price", "area", "age", "city", "sector"]
PRICE, AREA, AGE, CITY, SECTOR = range(5)
RATIO, SHIFTED, PROJECTION, COUNT, PAIR, PRODUCT = range(5, 11)
NAMES = [
    *("price / area", "price - 0.31 age", "linear fit of price, city, age", "count of city", "city & sector"),
    "(price / area) * age",
]
CITIES = ["Bern", "Graz", "Lyon", "Oslo", "Paris", "Riga"]
SECTORS = ["farming", "mining", "retail"]


def make_shops(n_rows=600, seed=0, cities=CITIES):
    """A frame with missing values and some areas of 0, and its labels."""
    rng = np.random.default_rng(seed)
    price, area, age = rng.uniform(1, 9, n_rows), rng.integers(0, 40, n_rows) / 8, rng.normal(size=n_rows)
    city = rng.choice(len(cities), n_rows, p=np.arange(1, len(cities) + 1) / sum(range(len(cities) + 1)))
    sector = rng.integers(0, 3, n_rows)
    y = (price / np.maximum(area, 0.5)).clip(0, 6) + 3 * ((city + sector) % 3 == 0) + age + city / 2
    frame = pd.DataFrame(
        dict(zip(INPUTS, [price, area, age, np.array(cities)[city], np.array(SECTORS)[sector]], strict=True))
    )
    return frame.mask(rng.random(frame.shape) < 0.05), y


FRAME, Y = make_shops()
NEW, NEW_Y = make_shops(300, seed=1, cities=["Aarau", *CITIES[1:], "Zug"])


def as_numbers(frame):
    """The frame as an array, with numbers for its categories."""
    codes = {"city": dict(zip(CITIES, range(6), strict=True)), "sector": dict(zip(SECTORS, range(3), strict=True))}
    return frame.assign(**{name: frame[name].map(known) for name, known in codes.items()}).to_numpy(float)


def make_features(data):
    """One of each kind. The pair lacks the first key that occurs, and the last feature uses another."""
    gather = data.targets.row_layout.allgather
    city, sector = (np.concatenate(gather(to_host(data.codes[feature]))) for feature in (CITY, SECTOR))
    n_cities, n_sectors = len(data.categories[CITY]), len(data.categories[SECTOR])
    terms = [
        NumericTerm(AGE, -0.1, 0.7, -1.0, 1.0),
        NumericTerm(PRICE, 5.0, -0.9, 2.0, 8.0),
        CategoryTerm(CITY, np.arange(n_cities) / -2),
    ]
    return [
        Arithmetic("/", PRICE, AREA),
        Arithmetic("+", PRICE, AGE, -0.31),
        Projection("linear fit", terms),
        CategoryCount(CITY, np.bincount(city, minlength=n_cities + 1)[:-1]),
        CategoryPair(CITY, SECTOR, np.unique(city * (n_sectors + 1) + sector)[1:]),
        Arithmetic("*", RATIO, AGE),
    ]


def make_dataset(X, y, weight=None, device="cpu", **options):
    options = {"categorical_features": [CITY, SECTOR], "keep_values": True} | options
    data = Dataset(X, y, weight, device=device, **options)
    return with_derived(data, make_features(data))


def fit_derived(X, y, device="cpu", **params):
    """By default, each node draws so few features that every one is used."""
    params = {"n_estimators": 20, "max_depth": 4, "colsample_bynode": 0.3} | params
    return train(make_dataset(X, y, device=device), device=device, **params)


def by_hand(frame, training):
    """The derived columns of a frame, for a model of the frame `training`. The pair is text."""
    price, area, age = (frame[name] for name in INPUTS[:3])
    ratio = (price / area).replace([np.inf, -np.inf], np.nan)
    effects = dict(zip(sorted(training["city"].dropna().unique()), np.arange(6) / -2, strict=False))
    terms = 0.7 * (age.clip(-1, 1) + 0.1), -0.9 * (price.clip(2, 8) - 5), frame["city"].map(effects).astype(float)
    city, sector = (frame[name].where(frame[name].isin(training[name])).fillna("missing") for name in INPUTS[3:])
    columns = [
        ratio,
        price + -0.31 * age,
        sum(term.fillna(0) for term in terms),
        frame["city"].map(training["city"].value_counts()).astype(float).fillna(0),
        city + " & " + sector,
        ratio * age,
    ]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))
