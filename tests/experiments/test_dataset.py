import pytest

from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache
from tests.support import wave_rows, write_table


@pytest.mark.parametrize("protocol", ["official", "paper"])
def test_a_table_with_no_official_split_goes_by_person(tmp_path, protocol):
    changes = {"data.source": "table", "data.path": write_table(tmp_path / "a.csv", wave_rows())}
    config = load_config("cbam_uci_har", changes | {"data.window": 48, "split.protocol": protocol})
    data = DataCache().prepared(config)
    (split,), people = data.splits, data.examples.index.subject
    assert len(set(people[split.test])) == 2
    assert not set(people[split.test]) & set(people[split.train])
