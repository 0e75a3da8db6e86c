import pytest

from jaxhar.core.errors import UserError
from jaxhar.experiments.config_file import load_config


def test_overrides_take_the_type_of_their_key():
    changes = {"model.name": "esn", "model.penalties": "[1, 0.5]", "data.clips": "True"}
    config = load_config("parnet_par", changes | {"data.rate": "30", "split.test_subjects": "007"})
    assert (config.model["penalties"], config.data.clips) == ((1.0, 0.5), True)
    assert (config.data.rate, config.split.test_subjects) == (30.0, "007")


def test_another_model_drops_the_files_model_settings():
    assert "units" not in load_config("esn_uci_har", {"model.name": "parnet"}).model


def test_par_nets_paper_protocol_has_no_overlap():
    assert load_config("parnet_par").windowing(9).stride == 30
    assert load_config("parnet_par", {"split.protocol": "paper"}).windowing(9).stride == 60


@pytest.mark.parametrize(
    ("key", "choices"),
    [("train.dtype", "float32, bfloat16"), ("train.share_batch", "auto, always, never")],
)
def test_a_wrong_choice_gets_the_list_of_right_ones(key, choices):
    with pytest.raises(UserError, match=f"{key} is 'half', but must be one of {choices}"):
        load_config("parnet_par", {key: "half"})
