"""From what users pass in to checked columns, encoded rows and folds."""
