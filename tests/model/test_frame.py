"""Long tables, as pandas holds them and as it reads them from files."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxest import Data
from jaxest.model.datasets import HIGH, LOW, RIGHT, UPPER, WEIGHTS, Y, as_datasets

CSV = """part,site,hours,failed,age,ward
pump,2,10.5,1,30,b
fan,1,20.5,0,40,a
pump,1,30.5,0,50,c
pump,2,40.5,1,60,a
"""
OPTIONS = {"y": "hours", "by": ["part", "site"], "event": "failed", "covariates": {"X": "~ age + C(ward)"}}


def table(text=CSV, **columns):
    return pd.read_csv(io.StringIO(text)).assign(**columns)


def read(frame, event_ndim=0, **options):
    return as_datasets(Data.from_frame(frame, **options), event_ndim)


@pytest.mark.parametrize(
    "frame",
    [
        table(),
        table().convert_dtypes(),
        table().astype(object),
        table().astype("category"),
        table().astype({"failed": "boolean", "part": pd.CategoricalDtype(["belt", "fan", "pump"])}),
        table().astype({"ward": pd.CategoricalDtype(list("abcd"))}),
        table().set_index(["part", "site"]),
        table().set_axis([7, 7, 7, 7]),
        table(CSV + ",,,,,\n,,,,,\n"),
        table(CSV + " ,,,,, \n"),
        table(CSV.replace(",", ", ")),
        table(CSV.replace(",1,30,", ",TRUE,30,").replace(",1,60", ",TRUE,60").replace(",0,", ",FALSE,") + ",,,,,\n"),
        table(CSV.replace("pump,2,40.5,1,60,a", "pump ,2,40.5,1,60, a")),
    ],
)
def test_groups_are_sorted_and_labelled(frame):
    options = OPTIONS | {"covariates": {"X": "~ I(age.astype(float)) + C(ward)"}}
    datasets = read(frame, **options)
    assert str(datasets.labels.tolist()) == "[('fan', 1), ('pump', 1), ('pump', 2)]"
    assert datasets.labels.names == ["part", "site"]
    assert_array_equal(datasets.lengths, [1, 1, 2])
    assert_array_equal(datasets.columns[Y], [20.5, 30.5, 10.5, 40.5])
    assert_array_equal(datasets.columns[RIGHT], [True, True, False, False])
    assert_array_equal(datasets.columns["X"], [[1, 40, 0, 0], [1, 50, 0, 1], [1, 30, 1, 0], [1, 60, 0, 0]])
    assert not datasets.dropped.any()


def test_labels_that_look_the_same_are_one_group_but_case_matters():
    assert read(table(part=["é", "e\u0301", "é\0", "\xa0é"]), y="hours", by="part").labels.tolist() == ["é"]
    assert read(table(part=["AA", "Aa", "aa", "Aa"]), y="hours", by="part").lengths.tolist() == [1, 2, 1]


def test_covariates_keep_their_column_names():
    datasets = read(table(), y="hours", covariates={"X": "~ age + C(ward)", "Z": ["age", "site"], "t": "age"})
    assert datasets.batch_shape == ()
    assert datasets.column_names == {"X": ("Intercept", "age", "C(ward)[T.b]", "C(ward)[T.c]"), "Z": ("age", "site")}
    assert datasets.columns["t"].shape == (1, 4)
    assert set(read(table(), y="hours", covariates=["age", "site"]).columns) == {Y, "age", "site"}


def test_groups_of_one_size_are_rectangular():
    datasets = read(table(), y="hours", by="site", weights="age", truncation=("failed", 99))
    assert datasets.offsets is None
    assert_array_equal(datasets.columns[Y], [[20.5, 30.5], [10.5, 40.5]])
    assert_array_equal(datasets.n_obs, [90, 90])
    assert_array_equal(datasets.columns[LOW], [[0, 0], [1, 1]])
    assert (datasets.columns[HIGH] == 99).all()
    assert datasets.describe_row(1, 1) == "column 'hours', row 3 = 40.5"


def test_interval_columns():
    datasets = read(table(end=[11, np.inf, 30.5, 40]), lower="hours", upper="end")
    assert_array_equal(datasets.rows(0)[UPPER], [11, 20.5, 30.5, 40])
    assert datasets.fault(0).startswith("column 'hours', row 3 = 40.5 is above column 'end', row 3 = 40.0")


def test_a_list_of_columns_is_a_multivariate_response():
    assert read(table(), 1, y=["hours", "age"], by="part").event_shape == (2,)
    with pytest.raises(ValueError, match=r"observation in y has shape \(2,\)"):
        read(table(), y=["hours", "age"])


def test_a_missing_value_spoils_only_its_group():
    frame = table(ward=["b", "a", "c", None]).set_axis(list("wxyz"))
    datasets = read(frame, **OPTIONS)
    assert datasets.faulty().tolist() == [False, False, True]
    assert datasets.take([2]).fault(0).startswith("column 'C(ward)[T.b]', row 'z' = nan is missing")
    assert_array_equal(read(frame, **OPTIONS, missing="drop").dropped, [0, 0, 1])


def test_a_transform_does_not_see_missing_values():
    frame = table(age=[30, None, 50, 70], failed=[1, 0, 0, 1])
    rows = read(frame, y="hours", covariates={"X": "~ 0 + center(age)"}, missing="drop").rows(0)
    assert_array_equal(rows[WEIGHTS], [1, 0, 1, 1])
    assert_allclose(rows["X"][[0, 2, 3], 0], [-20, 0, 20])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(hours=["1", "2", "1,5", "3"]), {}, "column 'hours', row 2 = '1,5' is text.*decimal"),
        (table(hours=["1", "-", "2", "3"]), {}, "column 'hours', row 1 = '-' is text.*na_values"),
        (table(age=["1", "2", "1,5", "3"]), {}, "column 'age', row 2 = '1,5' is text"),
        (table(hours=pd.to_timedelta([1, 2, 3, 4], "h")), {}, "column 'hours', row 0.*duration"),
        (table(failed=[1, None, 0, 0]), {}, "column 'failed', row 1 is missing"),
        (table(failed=[1, 2, 2, 1]), {}, "column 'failed', row 1 = 2 is not a flag"),
        (table(failed=["yes", "no", "no", "no"]), {}, "column 'failed', row 0 = 'yes'.*== 'yes'"),
        (table(part=["a", "a", None, "b"]), {"missing": "drop"}, "column 'part', row 2 is missing"),
        (table(part=["a", " ", "a", "b"]), {}, "column 'part', row 1 is missing"),
        (table(), {"y": "Hours "}, "Did you mean 'hours'"),
        (table(CSV.replace(",", ";")), {}, "sep="),
        (table().rename(columns={"age": "hours"}), {}, "2 columns have that name"),
        (table().iloc[:0], {}, "no rows"),
        (table(), {"weights": np.ones(4)}, "weights must name a column"),
        (table(), {"y": None}, "y=None"),
        (table(), {"right_censored": "failed"}, "only one"),
        (table(), {"covariates": {"w": "ward"}}, r"column 'ward', row 0 = 'b'.*C\(column\)"),
        (table(), {"covariates": "~ age"}, "covariates must map"),
        (table(), {"covariates": {"X": "hours ~ age"}}, "on the right only"),
        (table(), {"covariates": {"X": "~ weight"}}, r"covariates\['X'\].*`weight`"),
        (table(), {"covariates": {"X": "~ log(age - 35)"}}, "undefined in row 0.*'age': 30"),
        ({"hours": [1]}, {}, "must be a pandas DataFrame"),
    ],
)
def test_bad_tables_are_named(frame, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(frame, **OPTIONS | options)
