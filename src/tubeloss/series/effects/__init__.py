"""The effects of features, holidays and seasons: a regression whose slopes the series share."""
