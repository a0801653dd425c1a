"""Text files, as people and spreadsheets save them."""

import gzip

import numpy as np
import pytest

import gpuboost.xgboost as xgb
from gpuboost.xgboost.core import XGBoostError

CSV = "1,0.5,2\n0,,3\n1,2.5,\n"
LIBSVM = "1 0:0.5 1:2\n0 1:3\n1 0:2.5\n"
FEATURES = [[0.5, 2], [np.nan, 3], [2.5, np.nan]]
LABELLED = "csv&label_column=0"


@pytest.fixture
def read(tmp_path):
    def read(content, kind, name="rows"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return xgb.DMatrix(f"{tmp_path / name}?format={kind}")

    return read


def values_of(matrix):
    entries, values = matrix.get_data().tocoo(), np.full((matrix.num_row(), matrix.num_col()), np.nan)
    values[entries.row, entries.col] = entries.data
    return values


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (CSV, LABELLED),
        ("\ufeff" + CSV, LABELLED),
        (CSV.replace("\n", "\r\n"), LABELLED),
        (CSV.replace("\n", "\r").rstrip(), LABELLED),
        (CSV.replace("\n", ",\n"), LABELLED),
        (CSV.replace("2\n", "2,,\n"), LABELLED),
        ("\n" + CSV.replace("\n", "\n \t\n") + ",,\n", LABELLED),
        ('"1","0.5", "2"\n0,"",3\n 1 , 2.5 , \n', LABELLED),
        *[(CSV.replace(",,", f",{word},"), LABELLED) for word in ("NA", "#N/A", "n/a", "NULL", "None", "NaN", "?")],
        (CSV.replace(",", "\t"), LABELLED + "&delimiter=%09"),
        (CSV.replace(",", ";"), LABELLED + "&delimiter=;"),
        (LIBSVM, "libsvm"),
        ("\ufeff" + LIBSVM.replace("\n", " \r\n\r\n"), "libsvm"),
        ("# rows\n" + LIBSVM.replace("0:0.5 1:2", "1:2\t0:0.5#a note"), "libsvm"),
        (LIBSVM.replace("0 1:3", "0 0:#N/A 1:3").replace("2.5", "2.5 1:NA"), "libsvm"),
    ],
)
def test_each_way_to_write_a_table_gives_that_table(read, content, kind):
    matrix = read(content, kind)

    np.testing.assert_array_equal(values_of(matrix), FEATURES)
    assert matrix.get_label().tolist() == [1, 0, 1]


def test_rows_of_missing_values_are_kept(read):
    nan = np.nan

    np.testing.assert_array_equal(values_of(read("1,2\n#N/A,3\n,\n", "csv")), [[1, 2], [nan, 3], [nan, nan]])
    np.testing.assert_array_equal(values_of(read("1,NA\n2,NA\n", "csv")), [[1, nan], [2, nan]])
    np.testing.assert_array_equal(values_of(read('1\n""\n \n2\n', "csv")), [[1], [nan], [2]])


def test_indices_are_sorted_as_numbers_and_after_the_query(read):
    matrix = read("1 10:1 qid:4 9:2\n0 qid:5 2:3\n", "libsvm")

    assert values_of(matrix)[0, 9:].tolist() == [2, 1]
    assert matrix.get_group().tolist() == [1, 1]


@pytest.mark.parametrize(("content", "kind"), [(CSV, LABELLED), (LIBSVM, "libsvm")])
def test_a_compressed_file_is_read(read, content, kind):
    np.testing.assert_array_equal(values_of(read(gzip.compress(content.encode()), kind, "rows.gz")), FEATURES)


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("\ny,a,b\n" + CSV, "csv", "line 2: field 1 is 'y'.*header"),
        (CSV.replace(",", ";"), "csv", "line 1: .*delimiter=;"),
        (CSV.replace(",", "\t"), "csv", "line 1: .*delimiter=%09"),
        ("1;0,5\n", "csv&delimiter=;", "line 1: field 2 is '0,5'.*decimal point"),
        (CSV + "#DIV/0!,1,2\n", "csv", "line 4: field 1 is '#DIV/0!'"),
        (CSV + "1,1_0,2\n", "csv", "line 4: field 2 is '1_0'"),
        (CSV + "\n1,2\n", "csv", "line 5: it has 2 fields, but line 1 has 3"),
        (CSV + "1,2,000,4\n", "csv", "line 4: it has 4 fields, but line 1 has 3"),
        (CSV + '1,"2,3\n' + CSV, "csv", "line 4: .*quote"),
        (CSV + "#N/A,1,2\n", LABELLED, "line 4: the label is missing"),
        (CSV, "csv&label_column=3", "label_column is 3, but .* 0 to 2"),
        (CSV.encode("utf-16"), "csv", "line 1: .*UTF-16"),
        (LIBSVM, "csv", "line 1: .*format=libsvm"),
        ("\n", "csv", "has no rows"),
        (CSV, "libsvm", "line 1: .*format=csv"),
        (LIBSVM + "\n1 0:1 0:2\n" + LIBSVM, "libsvm", "line 5: .*each index once"),
        (LIBSVM + "1 0:x\n", "libsvm", "line 4: .*'x'"),
        (LIBSVM + "#N/A 0:1\n", "libsvm", "line 4: the label is missing"),
    ],
)
def test_an_error_names_the_line_and_the_likely_cause(read, content, kind, message):
    with pytest.raises(XGBoostError, match=message):
        read(content, kind)
