from functools import partial

import pytest

from tubeloss import NeuralTubeRegressor

# These check errors, threads or that two fits are equal, for which a short training will do.
SHORT_FITS = {
    "test_columns_are_matched_by_name",
    "test_conformalize_refuses_training_rows",
    "test_fit_leaves_torch_as_it_was",
    "test_one_job_means_one_thread",
    "test_rows_set_aside_steer_nothing_but_the_calibration",
    "test_same_seed_and_saved_file_give_the_same_intervals",
    "test_too_few_rows_for_the_level",
    "test_weight_zero_is_a_removed_row_and_units_of_weight_do_not_matter",
}


@pytest.fixture
def make(request):
    steps = 60 if request.node.originalname in SHORT_FITS else 450
    return partial(NeuralTubeRegressor, max_steps=steps, random_state=0)
