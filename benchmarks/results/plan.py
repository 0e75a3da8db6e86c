"""The commands behind `results/`, each at the largest budget that fitted on two CPU cores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    command: str  # What follows `python -m jaxhar.`. It runs in the folder that holds the data.
    about: str

    @property
    def makes_tables(self) -> bool:
        return self.command.startswith("reproduce ")


def _tables(paper: str, about: str, *flags: str, seeds: int = 1, budget: str = "paper") -> Job:
    words = f"reproduce --paper {paper} --budget {budget} --seeds {seeds}", *flags
    return Job(" ".join(words), about)


def _run(config: str, about: str, *overrides: str) -> Job:
    words = f"train --config {config}", *(f"--config.{override}" for override in overrides)
    return Job(" ".join(words), about)


def _only_dataset(source: str) -> str:
    return f"--data {source}.zip --config.data.source={source}"


def _small_search(epochs: str) -> str:
    genes = dict.fromkeys(["model.cnn_units", "model.gru_units"], "5,64")
    genes |= dict.fromkeys(["model.cnn_epochs", "train.epochs"], epochs)
    flags = [f"--gene={key}=integer:{ends}" for key, ends in genes.items()]
    return " ".join([*flags, "--config.search.population=4", "--config.search.iterations=4"])


_PRMD_PEOPLE = "split.test_subjects=s03,s06,s09"
_PRMD = f"--data ui_prmd.zip --config.{_PRMD_PEOPLE}"
_PRMD_RUN = "data.source=table", "data.path=ui_prmd.zip", _PRMD_PEOPLE
_SMALL_IMAGES = "--config.model.image_size=64 --config.train.epochs=8"
_DEFAULT, _BY_PERSON = "model.name=default", "split.protocol=subject"
_AS_THE_PAPER, _SEEDS = "split.protocol=paper", "train.seeds=3"

TABLES = {
    "parnet": _tables(
        "parnet",
        "Tables 2 to 5, PAR-Net's row, at the paper's budget",
        _PRMD,
        "--table 2 3 4 5 --model PAR-Net",
    ),
    "parnet_baselines": _tables(
        "parnet",
        "Tables 2 to 6, all twelve models; reduced to 10 of 100 epochs, at ten times the rate",
        _PRMD,
        "--config.train.epochs=10 --config.train.learning_rate=1e-3",
    ),
    "ahdan_uci_har": _tables(
        "ahdan",
        "Table 2 and the searches; reduced to 16 of 500 evaluations, widths to 64, 6 epochs",
        _only_dataset("uci_har"),
        "--table 2 3",
        _small_search("1,6"),
    ),
    "ahdan_utd_mhad": _tables(
        "ahdan",
        "Table 2 and the searches; reduced to 16 of 500 evaluations, widths to 64, 30 epochs",
        _only_dataset("utd_mhad"),
        "--table 2 3",
        _small_search("5,30"),
    ),
    "ahdan_folds": _tables(
        "ahdan", "Figures 10 and 11; reduced to the quick budget", "--table 10 11", budget="quick"
    ),
    "cbam": _tables("cbam", "Tables 5 to 11, at the paper's budget"),
    "two_stream": _tables("two_stream", "Each stream and fusion, at the full budget", seeds=2),
    "drtn_ku_har": _tables(
        "drtn",
        "Tables 4 and 6, with MobileNetV2 frozen, at the full budget",
        _only_dataset("ku_har"),
        "--table 4 6 --model Dense Residual Integrated",
    ),
    "drtn_hugadb": _tables(
        "drtn",
        "Tables 5 and 6, the integrated row with MobileNetV2 frozen, at the full budget",
        _only_dataset("hugadb"),
        "--table 5 6 --model Integrated",
    ),
    "drtn_all_rows": _tables(
        "drtn",
        "Tables 4 and 5, every row; reduced to 64 of 224 pixels, 8 of 30 epochs and no overlap",
        "--table 4 5",
        _SMALL_IMAGES,
        budget="quick",
    ),
}

# The default recipe, on the same windows and unseen people as a table above.
DEFAULTS = {
    "default_parnet": _run("parnet_par", "PAR-Net, UI-PRMD", _DEFAULT, *_PRMD_RUN),
    "default_ahdan_uci_har": _run("ahdan_uci_har", "AHDAN, UCI-HAR", _DEFAULT, _BY_PERSON),
    "default_ahdan_utd_mhad": _run("ahdan_utd_mhad", "AHDAN, UTD-MHAD", _DEFAULT, _BY_PERSON),
    "default_cbam": _run("cbam_uci_har", "CNN-CBAM-BiLSTM, UCI-HAR", _DEFAULT),
    "default_pose": _run("two_stream_utd_mhad", "Pose stream", _DEFAULT, "data.streams=pose"),
    "default_drtn_ku_har": _run("drtn_ku_har", "DRTN, KU-HAR", _DEFAULT),
    "default_drtn_hugadb": _run("drtn_hugadb", "DRTN, HuGaDB", _DEFAULT),
}

# One change at a time to DRTN on HuGaDB, under the paper's protocol.
PROBES = {
    f"hugadb_{name}": _run("drtn_hugadb", about, _AS_THE_PAPER, change)
    for name, about, change in [
        ("default", "The default recipe in DRTN's place", _DEFAULT),
        ("leading", "Each class keeps its first windows", "split.paper=leading_windows"),
    ]
}

CONFIGS = {
    "config_parnet_par": _run("parnet_par", "PAR-Net on **simulated** skeletons"),
    "config_esn_uci_har": _run("esn_uci_har", "Ridge ESN on UCI-HAR", _SEEDS),
    "config_ahdan_uci_har": _run("ahdan_uci_har", "AHDAN on UCI-HAR, with no search", _SEEDS),
    "config_ahdan_utd_mhad": _run("ahdan_utd_mhad", "AHDAN on UTD-MHAD, with no search", _SEEDS),
    "config_esn_utd_mhad": Job(
        "search --config esn_utd_mhad --workdir runs/esn_search", "Ridge ESN on UTD-MHAD, searched"
    ),
}

JOBS = TABLES | DEFAULTS | PROBES | CONFIGS
