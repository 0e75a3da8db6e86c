"""Black-box optimizers with a pure init/ask/tell interface. They know nothing about networks."""
