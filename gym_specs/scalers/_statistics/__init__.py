"""The statistics of fitted scalers: their summaries, formulas and storage."""
