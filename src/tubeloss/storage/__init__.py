"""Model files and pickles: plain, versioned data, checked when it is opened."""
