"""PAR-Net's Tables 2 to 6: twelve models, five window lengths, two data sets."""

from jaxhar.experiments.papers.paper import Paper, ScoreTable, SignificanceTable

_MACRO = "We report the macro average. The paper does not say which average it uses."

PAPER = Paper(
    name="parnet",
    title="PAR-Net",
    config="parnet_par",
    datasets={"par": {"data.source": "par"}, "per": {"data.source": "per"}},
    other_source="table",
    models={
        "MLP": {"model.name": "mlp"},
        "CNN": {"model.name": "cnn"},
        "LSTM": {"model.name": "lstm"},
        "BiLSTM": {"model.name": "bilstm"},
        "ESN": {"model.name": "esn"},
        "GRU": {"model.name": "gru"},
        "BiGRU": {"model.name": "bigru"},
        "CNN-GRU": {"model.name": "cnn_gru"},
        "CNN-LSTM": {"model.name": "cnn_lstm"},
        "CNN-ESN": {"model.name": "cnn_esn"},
        "Dual-Stream CNN-ESN": {"model.name": "dual_cnn_esn"},
        "PAR-Net": {"model.name": "parnet"},
    },
    settings={"window": "data.window"},
    protocols={"paper": {"split.protocol": "paper"}, "unseen": {"split.protocol": "subject"}},
    quick={"train.epochs": 5, "train.learning_rate": 2e-3, "split.train_fraction": 0.5},
    tables={
        2: ScoreTable(
            "Accuracy by window length", "setting", plot=True, detailed_models=["PAR-Net"]
        ),
        3: ScoreTable("Precision by window length", "setting", plot=True, note=_MACRO),
        4: ScoreTable("Recall by window length", "setting", plot=True, note=_MACRO),
        5: ScoreTable("F1 by window length", "setting", plot=True, note=_MACRO),
        6: SignificanceTable(
            "PAR-Net against each baseline",
            based_on=2,
            note="The published p-values do not follow from the published Table 2 by this test.",
        ),
    },
)
