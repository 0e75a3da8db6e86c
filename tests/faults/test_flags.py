"""Whatever is typed gives a value or one clean error."""

import json
import random
from dataclasses import asdict

import pytest

from jaxhar import search, sweep, train
from jaxhar.core.cli import exit_status, parse_with_overrides
from jaxhar.core.errors import UserError
from jaxhar.core.files import write_json
from jaxhar.experiments.config_file import default_workdir, load_config, read_config_file
from jaxhar.experiments.searches.job import make_job
from jaxhar.experiments.searches.space import parse_gene

ROUNDS = 400
NUMBERS = ["0", "1", "2", "7", "-1", "0.5", "1e3", "1e308", "-1e308", "5e-324", "nan", "inf", "1_0"]
NUMBERS += ["9" * 30, "9" * 5000, "٣", "²"]
PIECES = [*NUMBERS, *"=,:/.~%-[]() \n\\{", "--", "auto", "true", "quick", ".py", "走", "\udcff"]
PIECES += ["config.", "parnet_par", "esn", "~nobody_here", "log", "%s"]
FILE = read_config_file("esn_uci_har")
KEYS = [*FILE.config({}).flat(), "search.population", "search.space", "data", "sweep"]


def noise(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 1, 2, 4])))


def key(rng):
    return rng.choice(KEYS) if rng.random() < 0.9 else noise(rng)


def accepted(words, read):
    """What `read` makes of seeded command lines. Some, and not all, must be refused."""
    values, rng = [], random.Random(0)
    for _ in range(ROUNDS):
        try:
            status = exit_status(lambda argv: values.append(read(argv)), words(rng))
        except SystemExit as leaving:
            status = leaving.code
        assert status in (0, 2)
    assert 0 < len(values) < ROUNDS
    return values


def test_overrides(tmp_path):
    def words(rng):
        pair = f"--config.{key(rng)}", noise(rng)
        return ["--config=esn_uci_har", *(pair if rng.random() < 0.3 else ["=".join(pair)])]

    def read(argv):
        flags, changes = parse_with_overrides(train.parser(), argv)
        return str(default_workdir(flags.config, changes)), asdict(FILE.config(changes))

    write_json(tmp_path / "configs.json", configs := accepted(words, read))
    assert json.dumps(json.loads((tmp_path / "configs.json").read_bytes())) == json.dumps(configs)


def test_config_specs_and_folders():
    def words(rng):
        spec = rng.choice(["", "parnet_par", "parnet_par:", "configs/custom.py"]) + noise(rng)
        return [f"--config={spec}", f"--workdir={noise(rng)}"]

    def read(argv):
        spec = train.parser().parse_args(argv).config
        return default_workdir(spec, {}), load_config(spec)

    assert {folder.parent.name for folder, _ in accepted(words, read)} == {"runs"}


def test_grids_and_shards():
    def words(rng):
        axis = f"{key(rng)}={noise(rng)},{noise(rng)}"
        shard = rng.choice(["1/2", "/".join(rng.choices(NUMBERS, k=2)), noise(rng)])
        return ["--config=x", "--workdir=x", f"--grid={axis}", f"--shard={shard}"]

    def read(argv):
        flags = sweep.parser().parse_args(argv)
        ((name, values),) = flags.grid
        return flags.shard, [FILE.config({name: value}) for value in values]

    for shard, _ in accepted(words, read):
        assert shard.share(range(3)) == [n for n in range(3) if n % shard.total == shard.number - 1]


def test_genes():
    def words(rng):
        kind = rng.choice(["real", "log", "integer", "choice", noise(rng)])
        name = rng.choice(["model.units", "model.input_scale", key(rng)])
        values = ",".join(rng.choices([*NUMBERS, noise(rng)], k=rng.choice([2, 2, 2, 1, 3])))
        return ["--config=x", "--workdir=x", f"--gene={name}={kind}:{values}"]

    def read(argv):
        space = [*map(parse_gene, search.parser().parse_args(argv).gene)]
        return make_job(FILE, {"search.space": space}).search.decode([0.37])

    for genes in accepted(words, read):
        assert json.loads(json.dumps(genes, allow_nan=False)) == genes


def test_two_dashes_are_no_value(command):
    assert "--format=-- lacks its value" in command("compare", "x", "--format=--")[2]


@pytest.mark.parametrize("gene", ["real:-1e308,1e308", "log:5e-324,1e308", "integer:1,1e300"])
def test_a_range_too_wide_to_compute_with(gene):
    with pytest.raises(UserError, match=r"model\.units"):
        make_job(FILE, {"search.space": [parse_gene(f"model.units={gene}")]})


def test_steps(history, command):
    rng, folder = random.Random(4), history("train").folder
    for step in {noise(rng) for _ in range(20)} - {"2", "--"}:
        assert (
            "Choose from best, all" in command("evaluate", "--workdir", folder, f"--step={step}")[2]
        )
