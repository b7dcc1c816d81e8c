import pytest
import torch
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.tape import repeated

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

    replay, generator = repeated(work, x, may_merge=True), torch.Generator().manual_seed(0)
    for _ in range(3):
        x.normal_(generator=generator), y.normal_(generator=generator)
        assert_same(replay(), work())


def test_work_that_branches_on_a_value_is_refused():
    x = torch.ones(3)
    with pytest.raises(AssertionError, match="would not see"):
        repeated(lambda: x * 2 if x.sum() > 0 else x, x)()
