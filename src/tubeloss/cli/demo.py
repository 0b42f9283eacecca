"""`tubeloss demo`."""

from pathlib import Path

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from tubeloss.cli.evaluate import describe, save_report
from tubeloss.cli.outputs import check_report
from tubeloss.cli.terminal import progress
from tubeloss.tables.regressor import TubeRegressor


def run_demo(report: Path | None) -> None:
    check_report(report)
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X_train, X_new, y_train, y_new = train_test_split(X, y, random_state=0)
    print(f"Learning from {len(X_train)} patients how far diabetes progresses in a year.")
    with progress():
        model = TubeRegressor(random_state=0).fit(X_train, y_train)
    shown = (
        X_new[["age", "bmi", "bp"]].join(model.predict_frame(X_new).round()).assign(actual=y_new)
    )
    print(f"\n90% intervals for other patients:\n{shown.head().to_string(index=False)}")
    result = model.evaluate(X_new, y_new.rename("progression"))
    print(f"\n{describe(result)}")
    if report:
        save_report(
            result,
            report,
            "Patients that the model has not seen, from scikit-learn's diabetes data",
        )
