from functools import partial

import pytest
import torch
from helpers import assert_same, examples
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.architecture import Architecture
from bp_torch.objective import Objective
from bp_torch.tape import repeated, repeated_on

STEPS = [
    lambda x, y: x @ y,
    lambda x, y: (1 - x) * 3 + y / 2,
    lambda x, y: x.mT.relu() ** 2 - y,
    lambda x, y: x.clone().add_(x @ y),
    lambda x, y: x.clone().add_(x @ y, alpha=2),
    lambda x, y: x.clone().add_(product := x @ y) + product.mT,
    lambda x, y: (x @ y).add_(y),
    lambda x, y: x.clone().add_(x[:1] @ y),
    lambda x, y: ((product := (z := y.clone()) @ x), z.mul_(2), x.clone().add_(product))[-1],
    lambda x, y: torch.softmax(x, dim=-2) + y.sum(-1, keepdim=True) + x.sum(),
    lambda x, y: x.mT.contiguous().cos(),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
@torch.inference_mode()
def test_a_replay_gives_what_the_work_would_on_new_values(steps):
    x, y = torch.zeros(2, 3, 3, dtype=torch.float64)

    def work():
        value = x
        for step in steps:
            value = step(value, y)
        return value

    replay, generator = repeated(work, may_merge=True), torch.Generator().manual_seed(0)
    for _ in range(3):
        x.normal_(generator=generator), y.normal_(generator=generator)
        assert_same(replay(), work())


def test_an_assignment_that_a_replay_would_leave_out_is_refused():
    x = torch.ones(3)
    with pytest.raises(AssertionError, match="leave it out"):
        repeated(lambda: x.__setitem__(0, 2))()


@pytest.mark.parametrize("rows", [545, 2051])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@torch.inference_mode()
def test_a_replayed_batch_has_the_same_bits_on_every_kernel(kernel, rows, dtype):
    X, y = examples(2100, 800, dtype=dtype)
    shape = Architecture([800, 25, 3], "sigmoid", "sigmoid")
    objective = Objective(shape, X, y, 1.0, "cross_entropy", X, sample_weight=X[:, 0].abs())
    params = examples(1, shape.parameter_count, dtype=dtype)[0][0] / 30
    replay = repeated_on(partial(objective.of_rows, params), torch.arange(rows))
    for start in range(3):
        batch = torch.arange(rows) + start
        assert_same(replay(batch), objective.of_rows(params, batch), 0)


def test_work_that_branches_on_a_value_is_refused():
    x = torch.ones(3)
    with pytest.raises(AssertionError, match="would not see"):
        repeated(lambda: x * 2 if x.sum() > 0 else x)()
