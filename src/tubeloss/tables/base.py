"""The base class of the table estimators, with the tags that scikit-learn asks for."""

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from tubeloss.tables.training import TableTraining


class BaseTubeRegressor(RegressorMixin, TableTraining):  # type: ignore[misc]
    """A subclass stores its arguments, names its ``_kind`` and implements `_learn`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags
