"""Numbers in, raw bounds out. Learners know nothing of data frames or calibration."""
