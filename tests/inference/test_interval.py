import pytest

from jaxest.inference.interval import choose, tail_probabilities


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.025, 0.025)),
        ({"level": 0.9, "side": "lower"}, (0.1, 0)),
        ({"level": 0.9, "side": "upper"}, (0, 0.1)),
        ({"tails": (0.01, 0.09)}, (0.01, 0.09)),
        ({"level": 0.9, "tails": [0, 0.1]}, (0, 0.1)),
    ],
)
def test_tail_probabilities(options, expected):
    assert tail_probabilities(**options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 90}, "such as 0.9"),
        ({"level": "95%"}, "between 0 and 1"),
        ({"level": float("nan")}, "between 0 and 1"),
        ({"side": "left"}, "'two-sided', 'lower', 'upper'"),
        ({"tails": 0.05}, "two probabilities"),
        ({"tails": (0.025, 0.975)}, "two probabilities"),
        ({"tails": (-0.1, 0.2)}, "two probabilities"),
        ({"tails": (0.01, 0.04), "side": "lower"}, "only one"),
        ({"tails": (0.01, 0.04), "level": 0.9}, "level of 0.95"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tail_probabilities(**options)


def test_choose_lists_what_is_allowed():
    assert choose("method", "wald", {"wald": 1}) == "wald"
    with pytest.raises(ValueError, match=r"method='Wald'.*'profile', 'wald'"):
        choose("method", "Wald", ["profile", "wald"])
