"""Each method as an object with fit, predict_interval and save. Imports are late, for memory."""

import joblib
import numpy as np
import pandas as pd

LEVEL, THREADS, HORIZON = 0.9, 2, 14


class Peer:
    """A peer takes numbers, so a frame's categories become codes and its gaps zeros."""

    levels = None

    def encode(self, X):
        if isinstance(X, np.ndarray):
            return X
        if self.levels is None:
            self.levels = {
                name: pd.CategoricalDtype(X[name].dropna().unique().tolist())
                for name in X.select_dtypes(exclude="number")
            }
        codes = {name: dtype.categories.get_indexer(X[name]) for name, dtype in self.levels.items()}
        return np.nan_to_num(X.assign(**codes).to_numpy(), copy=True)

    def fit(self, X, y):
        X, y, cut = self.encode(X), np.asarray(y), len(y) * 3 // 4
        self.learn(X[:cut], y[:cut], X[cut:], y[cut:])
        return self

    def predict_interval(self, X):
        return self.bounds(self.encode(X))

    def save(self, path):
        joblib.dump(self, path)


class Mapie(Peer):
    def learn(self, X, y, X_held, y_held):
        from lightgbm import LGBMRegressor
        from mapie.regression import ConformalizedQuantileRegressor

        trees = LGBMRegressor(
            objective="quantile", alpha=0.5, n_jobs=THREADS, random_state=0, verbose=-1
        )
        self.model = ConformalizedQuantileRegressor(trees, confidence_level=LEVEL)
        self.model.fit(X, y).conformalize(X_held, y_held)

    def bounds(self, X):
        return self.model.predict_interval(X, symmetric_correction=True)[1][:, :, 0]


class Forest(Peer):
    margin = 0.0

    def learn(self, X, y, X_held, y_held):
        from quantile_forest import RandomForestQuantileRegressor

        self.model = RandomForestQuantileRegressor(n_jobs=THREADS, random_state=0).fit(X, y)
        lower, upper = self.bounds(X_held).T
        self.margin = np.quantile(np.maximum(lower - y_held, y_held - upper), LEVEL)

    def bounds(self, X):
        tails = self.model.predict(X, quantiles=[(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return tails + np.array([-self.margin, self.margin])


class MapieOnText(Mapie):
    """The same encoder, then MAPIE on the vectors' product and distance."""

    def encode(self, X):
        from tubeloss.text.encoders import DEFAULT_ENCODER, embed, open_encoder

        encoder = open_encoder(DEFAULT_ENCODER, THREADS)
        first, second = np.split(embed([*X["a"], *X["b"]], encoder), 2)
        return np.column_stack([(first * second).sum(axis=1), np.abs(first - second)])


class MLForecaster:
    def fit(self, df):
        from lightgbm import LGBMRegressor
        from mlforecast import MLForecast
        from mlforecast.target_transforms import Differences, LocalStandardScaler
        from mlforecast.utils import PredictionIntervals

        trees = LGBMRegressor(n_jobs=THREADS, verbose=-1, random_state=0)
        transforms = [Differences([7]), LocalStandardScaler()]
        self.model = MLForecast(trees, "D", range(1, 15), target_transforms=transforms)
        self.model.fit(df, prediction_intervals=PredictionIntervals(n_windows=5, h=HORIZON))
        return self

    def predict(self):
        return self.model.predict(HORIZON, level=[100 * LEVEL])

    def save(self, path):
        joblib.dump(self, path)


def ours(name, *arguments, **params):
    def make():
        import tubeloss

        settings = {"confidence_level": LEVEL, "n_jobs": THREADS, "random_state": 0}
        return getattr(tubeloss, name)(*arguments, **settings, **params)

    return make


PEERS = {
    "MAPIE": Mapie,
    "quantile-forest": Forest,
    "encoder + MAPIE": MapieOnText,
    "mlforecast": MLForecaster,
}
METHODS = PEERS | {
    "default": ours("TubeRegressor"),
    "fast": ours("TubeRegressor", preset="fast"),
    "kernel": ours("KernelTubeRegressor"),
    "neural": ours("NeuralTubeRegressor"),
    "text pair": ours("TextPairTubeRegressor"),
    "forecaster": ours("TubeForecaster", HORIZON),
    "LSTM forecaster": ours("TubeForecaster", HORIZON, "lstm"),
}
