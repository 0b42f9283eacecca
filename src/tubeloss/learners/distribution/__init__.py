"""From any learner's tube to the mean, and to nested intervals at every level."""
