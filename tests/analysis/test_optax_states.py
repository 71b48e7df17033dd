"""SHL301 says that an optimiser's state has a scalar just where Optax's has one."""

import pytest

from .projects import codes, project

WITH_A_RATE = """
    adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars
    lion nadam nadamw novograd optimistic_adam radam rmsprop sgd yogi
    lbfgs optimistic_gradient_descent signum
"""
WITHOUT_ARGUMENTS = """
    add_decayed_weights identity scale_by_adam scale_by_adamax scale_by_adan scale_by_amsgrad
    scale_by_belief scale_by_factored_rms scale_by_lion scale_by_novograd scale_by_radam
    scale_by_rms scale_by_trust_ratio scale_by_yogi set_to_zero
    scale_by_distance_over_gradients scale_by_lbfgs scale_by_optimistic_gradient
"""
OPTIMISERS = [
    *(f"optax.{name}(0.1)" for name in WITH_A_RATE.split()),
    *(f"optax.{name}()" for name in WITHOUT_ARGUMENTS.split()),
    "optax.noisy_sgd(0.1, key=0)",
    "optax.sgd(0.1, momentum=0.9)",
    "optax.sgd(optax.linear_schedule(0.1, 0.0, 10))",
    "optax.rmsprop(lambda step: 0.1)",
    "optax.chain(optax.clip(1.0), optax.sgd(0.1))",
    "optax.chain(optax.clip(1.0), optax.adam(0.1))",
    "optax.MultiSteps(optax.sgd(0.1), 2)",
    "optax.apply_if_finite(optax.sgd(0.1), 2)",
    "optax.inject_hyperparams(optax.sgd)(0.1)",
]


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_state_holds_a_scalar(optimiser):
    import jax
    import optax

    state = eval(optimiser, {"optax": optax}).init(jax.numpy.ones((2, 3)))
    has_scalar = any(jax.numpy.ndim(leaf) == 0 for leaf in jax.tree.leaves(state))
    found = codes(project(f"jax.pmap(step)({optimiser}.init(load()))"))
    assert found == ["SHL301"] * has_scalar
