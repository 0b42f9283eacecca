"""The estimators for tables.

These words are used throughout:

- A *place* is a column's position in the encoded matrix, or a row's among those asked about.
- *Bands* are a row's nested intervals before calibration.
- A row's *score* says how far its bands must be stretched to cover it, and calibrates intervals.
  Its *deviate* is its value's z-score in its own distribution, and calibrates quantiles.
- An *entity* is a customer, patient or shop that has several rows.
- *Novelty* is what a row holds that training lacked: a new label or a new blank, by column.
- A *route* is the model and calibration for one kind of row (`routes.py`). Its *reserve* is a
  sample of held-out rows, kept to calibrate each pattern of novelty when it first comes.
"""
