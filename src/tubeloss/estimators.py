"""Pickles of releases 0.1 and 0.2 name this module. It only says how to open them."""

raise ImportError(
    "This model was pickled by tubeloss 0.1 or 0.2. Upgrade its file once with "
    "joblib.dump(tubeloss.load_old_pickle(old_path), new_path)."
)
