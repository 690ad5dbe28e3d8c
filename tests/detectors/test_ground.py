"""Telling rows that are unlike the fitted ones, on made-up views."""

import numpy as np
import pandas as pd
import pytest
import torch

from anchorprobe.detectors.ground import fit_ground, is_familiar, outline
from anchorprobe.detectors.held_out import calibration_of, lowest_risk, threshold_of

MIXING = torch.randn(3, 6, 40, generator=torch.Generator().manual_seed(0))


def draw(rows):
    """Three views, whose rows vary mostly in a few directions, far from the origin."""
    noisy = (5 + torch.randn(rows, 6) @ own + 0.2 * torch.randn(rows, 40) for own in MIXING)
    return {name: view.view(rows, 2, 20) for name, view in zip("abc", noisy, strict=True)}


def ground_of(views, fitted):
    first = torch.arange(len(views["a"])) < fitted
    return fit_ground(views, first, ~first)


@pytest.mark.parametrize("held_out", [160, 600])
def test_all_views_together_raise_two_false_alarms_in_a_hundred(held_out):
    torch.manual_seed(0)
    alarms = [(~is_familiar(ground_of(draw(60 + held_out), 60), draw(500))).double().mean() for _ in range(60)]
    assert np.mean(alarms) == pytest.approx(0.02, abs=0.004)


@pytest.mark.parametrize("name", "abc")
def test_a_shift_in_any_view_is_noticed_though_each_number_stays_in_its_range(name):
    torch.manual_seed(0)
    ground, new = ground_of(draw(500), 200), draw(200)
    new[name] += 0.25 * new[name].std(0) * torch.randn(2, 20).sign()
    assert is_familiar(ground, new).sum() < 10 and is_familiar({}, new).all()


def test_a_view_that_never_varied_allows_rounding_and_nothing_else():
    torch.manual_seed(0)
    views = draw(300) | {"length": torch.full((300, 1, 1), 0.7), "zero": torch.zeros(300, 2, 20)}
    ground = ground_of(views, 100)
    assert is_familiar(ground, views).sum() > 290
    assert not is_familiar(ground, views | {"length": views["length"] + 0.1}).any()


def test_a_shift_in_one_of_many_wide_layers_is_noticed_by_a_small_ground():
    torch.manual_seed(0)
    view, fitted = torch.randn(220, 20, 2048), torch.arange(220) < 100
    ground = fit_ground({"a": view}, fitted, ~fitted)
    view[:, 7] += 1
    assert not is_familiar(ground, {"a": view[~fitted]}).any()
    assert sum(tensor.nbytes for tensor in ground.values()) < 20 * 20_000


def test_only_the_system_messages_of_the_fitted_rows_are_familiar():
    def views(messages):
        histories = [f'[["system", "{one}"]]' if one else "" for one in messages]
        return outline(
            pd.DataFrame({"history": histories, "input_ids": [[1, 2]] * len(messages), "prompt_length": 1}), "own"
        )

    fitted = torch.arange(90) < 45
    ground = fit_ground(views(["", "a", "b"] * 30), fitted, ~fitted)
    assert is_familiar(ground, views(["b", "own", "", "c", "a "])).tolist() == [True, True, True, False, False]


def test_the_promise_is_of_the_held_out_rows_that_can_be_accepted():
    """The unfamiliar rows are all right and look safe, so they would lower the risk of a cut-off that rejects them."""
    torch.manual_seed(0)
    scores, familiar, fitted = torch.randn(3000), torch.rand(3000) < 0.5, torch.arange(3000) < 1000
    wrong = familiar & (torch.rand(3000) < scores.sigmoid())
    scores = scores - 3 * ~familiar
    rest = fitted, ~fitted, pd.Series(range(3000))
    blind, weights = (calibration_of("m", scores, wrong, *rest, one) for one in (familiar | True, familiar))
    p = weights["m.held_out"][0]

    def accepted(weights):
        return (p <= threshold_of("m", weights, 0.4, 0.9).cutoff) & familiar[~fitted]

    assert wrong[~fitted][accepted(weights)].double().mean() < 0.4 < wrong[~fitted][accepted(blind)].double().mean()
    assert threshold_of("m", weights, 0.4, 0.9).accepted == accepted(weights).double().mean()
    assert lowest_risk("m", weights, 0.9) > 0.2 > lowest_risk("m", blind, 0.9)
