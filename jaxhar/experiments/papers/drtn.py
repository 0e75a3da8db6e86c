"""DRTN's Tables 3 to 6."""

from jaxhar.experiments.papers.paper import Paper, ScoreTable, table_entries

_TABLES = {3: "harth", 4: "ku_har", 5: "hugadb"}
_METRICS = ("accuracy", "precision", "recall", "f1", "auc")
_TUNED = "Integrated, fine-tuned"
_FROZEN = "The paper trains MobileNetV2. Ours is frozen, except in a row that says fine-tuned."
_VARIANTS = ScoreTable(
    "The three transformers",
    detailed_models=("Integrated",),
    detail_figures=("confusion", "roc", "spectrograms"),
    note=f"{_FROZEN} The paper's protocol cuts every class to the size of the smallest.",
)

PAPER = Paper(
    name="drtn",
    title="DRTN",
    config="drtn_{dataset}",
    datasets={"ku_har": {}, "hugadb": {}, "harth": {}},
    other_source="table",
    models={
        "Dense": {"model.connections": "dense"},
        "Residual": {"model.connections": "residual"},
        "Integrated": {"model.connections": "integrated"},
        _TUNED: {"model.connections": "integrated", "model.fine_tune": True},
    },
    settings={},
    protocols={"paper": {"split.protocol": "paper"}, "unseen": {"split.protocol": "subject"}},
    quick={"model.image_size": 32, "train.epochs": 4},
    quick_on={"harth": {"data.stride": 750}, "hugadb": {"data.stride": 64}},
    tables={
        **dict.fromkeys(_TABLES, _VARIANTS),
        6: ScoreTable(
            "Beside other authors' methods", note=f"Their rows are quoted, not run. {_FROZEN}"
        ),
    },
    unpublished=[
        figure
        for table, dataset in _TABLES.items()
        for figure in table_entries(table, [dataset], [_TUNED], [""], _METRICS)
    ],
)
