"""Dates and periods in every spelling, in one column or in several."""

import calendar
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tubeloss
from tubeloss import TubeForecaster, TubeRegressor
from tubeloss.cli.times import time_columns, times_in
from tubeloss.data.calendar import find_calendars
from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.data.timeline import time_parts
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.dates import like_a_period
from tubeloss.files.values import Reader
from tubeloss.series.cells import as_times, refuse_stray_times

pytestmark = pytest.mark.filterwarnings("ignore:.*as in training")

GERMAN = ["Jan", "Feb", "Mrz", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
# Each is a format string over a time `t`, and its quarter, ISO year and ISO week.
SPELLINGS = {
    "MS": [
        *("{t:%b %Y}", "{t:%Y %b}", "{t:%b-%y}", "{t:%y-%b}", "{t:%B %Y}", "{t:%b%Y}", "{t:%b%y}"),
        *("{t:%Y-%m}", "{t:%m/%Y}", "{t.month}/{t:%y}", "{t:%YM%m}", "{t:%Y}m{t.month}"),
        *("{t:%Y%m}", "{t:%Y}{t.month}", "{t:%m%Y}", "{t:%y%m}", "{t:%Y}0{t:%m}", "{t:%Y.%m}"),
        *("{t:%m.%Y}", "0{t:%m.%Y}", "{t:%Y}.{t.month}", "{t:%Y} P{t:%m}", "{german} {t:%y}"),
        *("{decimal:.3f}", "{decimal:.7g}", "{t.month}/1/{t:%y}", "{t:%d.%m.%Y}"),
    ],
    "QS": [
        *("{t:%Y} Q{q}", "{t:%Y}Q{q}", "{t:%Y}-Q{q}", "Q{q}-{t:%y}", "{q}Q{t:%y}", "Q{q}/{t:%Y}"),
        *("FY{t:%y} Q{q}", "{t:%Y}{q}", "{t:%Y}0{q}", "{t:%Y}.{q}", "{decimal:g}", "Q{q}'{t:%y}"),
        *("{q}. Quartal {t:%Y}", "{t:%y}q{q}"),
    ],
    "W-MON": [
        *("{t:%G-W%V}", "{t:%G W%V}", "{t:%GW%V}", "{t:%G-W%V}-1", "{t:%G%V}", "{t:%G}0{t:%V}"),
        *(
            "CW {t:%V/%G}",
            "KW {week} {t:%G}",
            "{t:%V.%G}",
            "{t:%G-%V}",
            "{t:%G.%V}",
            "{t:%G}{week}",
        ),
        *("W{t:%V}-{short}", "{t:%Y-%m-%d}/{sunday:%Y-%m-%d}", "Week {week}, {t:%G}"),
    ],
    "D": [
        *("{t:%Y%m%d}", "{t:%d%m%Y}", "{t:%m%d%Y}", "{t:%y%m%d}", "{t:%Y%j}", "{t:%d%b%Y}"),
        *("{t:%d/%m/%y}", "{t.day}-{t:%b-%y}", "{t:%B} {t.day}, {t:%Y}", "{t:%A, %B %d, %Y}"),
        *("{t:%Y/%m/%d}", "{t.day}. {german} {t:%Y}", "{t:%m/%d/%y %I:%M %p}"),
    ],
}
EVERY_SPELLING = [(freq, form) for freq, forms in SPELLINGS.items() for form in forms]
# Enough periods to run past a New Year, or past the end of a month.
SHORTEST = {"MS": 14, "QS": 6, "W-MON": 60, "D": 45}


def spelled(times, form):
    return [
        form.format(
            t=t,
            q=t.quarter,
            week=t.week,
            short=f"{t:%G}"[2:],
            german=GERMAN[t.month - 1],
            decimal=t.year + (t.month - 1) / 12,
            sunday=t + pd.Timedelta(days=6),
        )
        for t in times
    ]


def reader_of(date_format=None, trained=None, **columns):
    """Return a reader of these columns, as if a file held them."""
    table = pa.table({name: pa.array(values) for name, values in columns.items()})
    cells = Cells(table, pd.RangeIndex(2, 2 + len(table)), list(columns))
    file = SimpleNamespace(names=list(columns), delimiter=",", batches=lambda: [cells])
    in_training = trained.conventions.to_remember() if trained else {}
    return Reader(cells, Conventions(file, given_date_format=date_format, in_training=in_training))


def read(cells, date_format=None):
    return list(times_in(reader_of(date_format, when=cells), "when"))


def check_round_trip(times, cells):
    """The series is read, and so is a file of its next period alone, in two ways."""
    history = reader_of(when=cells[:-1])
    assert list(found := times_in(history, "when")) == list(times[:-1])
    assert times_in(reader_of(None, history, when=cells[-1:]), "when").item() == times[-1]
    assert times_in(reader_of(when=cells[-1:]), "when", after=found).item() == times[-1]


@pytest.mark.parametrize(("freq", "form"), EVERY_SPELLING)
def test_each_spelling(freq, form):
    times = pd.date_range(end="2021-10-04", periods=SHORTEST[freq] + 9, freq=freq)
    check_round_trip(times, spelled(times, form))


@settings(max_examples=20, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(st.sampled_from(EVERY_SPELLING), st.integers(0, 12_000), st.integers(1, 60), st.booleans())
def test_any_run_of_periods_is_read_back(spelling, days_ago, more, as_numbers):
    freq, form = spelling
    end = pd.Timestamp("2025-01-01") - pd.Timedelta(days=days_ago)
    times = pd.date_range(end=end, periods=SHORTEST[freq] + more, freq=freq)
    cells = spelled(times, form)
    # As a number, January's 2023.1 and October's 2023.10 are the same.
    if as_numbers and cells[0].replace(".", "", 1).isdigit() and form != "{t:%Y}.{t.month}":
        cells = list(pd.to_numeric(cells))
    check_round_trip(times, cells)


@pytest.mark.parametrize("form", ["{t:%Y.%m}", "{t:%m.%Y}", "{t:%m%Y}", "{t:%y%m}", "{decimal}"])
def test_numbers_that_have_lost_their_zeros(form):
    times = pd.date_range("2001-01", "2010-10", freq="MS")
    check_round_trip(times, list(pd.to_numeric(spelled(times, form))))


@pytest.mark.parametrize(
    "numbers",
    [
        *(range(1, 501), range(100_001, 100_401), range(200_001, 200_041), range(1950, 2024)),
        *(range(2001, 2013), range(1952, 2008, 5), range(45_292, 45_400), range(-5, 30)),
        *(range(42_005, 42_050), [2001, 2002, 2004, 2005, 2010], range(10**9, 10**9 + 999, 60)),
    ],
)
def test_steps_and_years_stay_whole_numbers(numbers):
    assert read(list(map(str, numbers))) == read(list(numbers)) == list(numbers)
    refuse_stray_times(pd.Index(list(numbers)))


def test_later_steps_stay_whole_numbers():
    later = times_in(reader_of(when=[202_301, 202_302]), "when", after=pd.Series([202_300]))
    assert list(later) == [202_301, 202_302]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (range(202_301, 202_313), {"%Y%m": "2023-12-01", "%Y%V": "2023-03-20"}),
        (range(20_231, 20_235), {"%Y%q": "2023-10-01", "%Y%m": "2023-04-01"}),
        (["01/02/2020", "03/04/2020"], {"%d/%m/%Y": "2020-04-03", "%m/%d/%Y": "2020-03-04"}),
        (pd.date_range("2023", periods=365).strftime("%d-%b"), {"%y-%b": "2031-12-01"}),
    ],
)
def test_an_open_choice_is_refused_with_its_options(cells, options):
    with pytest.raises(ValueError, match="--date-format") as error:
        read(list(cells))
    for option, last in options.items():
        assert option in str(error.value)
        assert f"{read(list(cells), option)[-1]:%m-%d}" == last[5:]


def test_month_13_is_a_mistake_and_no_week():
    months = list(pd.date_range("2021", periods=36, freq="MS").strftime("%Y%m"))
    with pytest.raises(ValueError, match=r"rows 38 \('202313'\)"):
        read([*months, "202313"])
    history = reader_of(when=months)
    times_in(history, "when")
    with pytest.raises(ValueError, match="202313"):
        times_in(reader_of(None, history, when=["202313"]), "when")
    with pytest.raises(ValueError, match="2021-W53"):
        read(["2021-W52", "2021-W53", "2022-W01"])


def test_october_that_looks_like_january_is_refused():
    cells = [float(f"{year}.{month}") for year in (2022, 2023) for month in range(1, 13)]
    with pytest.raises(ValueError, match="October"):
        read(cells)


@pytest.mark.parametrize(
    ("first", "last"), [(1960, 2019), (1930, 2005), (1945, 1968), (2024, 2032)]
)
def test_two_digit_years_take_a_sensible_century(first, last):
    days = pd.to_datetime([f"{year}-03-25" for year in range(first, last + 2)])
    training = reader_of(born=list(days[:-1].strftime("%d/%m/%y")))
    assert list(training.infer("born")) == list(days[:-1])
    later = reader_of(None, training, born=list(days[[0, -1]].strftime("%d/%m/%y")))
    assert list(later.like(Column("born", "date"))) == list(days[[0, -1]])


def test_seasons_are_years_and_small_fractions_are_no_periods():
    seasons = [f"{year}-{year % 100 + 1:02}" for year in range(2005, 2020)]
    assert read(seasons) == list(pd.date_range("2005", "2019", freq="YS"))
    with pytest.raises(ValueError, match="dates or whole numbers"):
        read([1.1, 1.2, 1.3, 1.4])
    with pytest.raises(ValueError, match="should hold dates"):
        reader_of(when=["25/01/2020", "26/01/2020", "01/27/2020"]).infer("when")


def test_offsets_after_day_first_dates():
    days = pd.date_range("2023", periods=200, tz="Asia/Kolkata")
    assert read(list(days.strftime("%d/%m/%Y %H:%M %z"))) == list(days)
    days = pd.date_range("2023", periods=200, tz="Europe/Berlin")
    assert read(list(days.strftime("%d/%m/%Y %H:%M %z"))) == list(days.tz_localize(None))


def test_headers_that_are_periods():
    periods = ["2023", "Jan-23", "2023 Q1", "202312", "KW 5 2023", "2023-01-02 00:00:00", "1.2023"]
    others = ["item", "region", "Total", "May", "store 12", "SKU-2023-01", "", "x1", "7", "Q1"]
    assert like_a_period(pd.Series(periods)).all()
    assert not like_a_period(pd.Series(others)).any()


def test_a_time_in_several_columns():
    t = pd.date_range("2020-12-28", periods=30, freq="W-MON")
    year, week = t.isocalendar().to_numpy(int).T[:2]
    assert list(times_in(reader_of(KW=week, Jahr=year), "kw, jahr")) == list(t)
    t = pd.date_range("1998-11", periods=30, freq="MS")
    reader = reader_of(a=list(t.strftime("%B")), yr=t.year % 100, b=t.year, c=t.month)
    assert time_columns(reader, "a,YR") == ["a", "yr"]
    assert list(times_in(reader, "a,yr")) == list(times_in(reader, "b,c")) == list(t)
    assert times_in(reader_of(None, reader, b=[2001], c=[4]), "b,c").item() == t[-1]
    assert str(times_in(reader_of(year=[2023], q=["Q3"]), "year,q").item()) == "2023-07-01 00:00:00"
    t = pd.date_range("2024-02-28", periods=60, freq="h")
    reader = reader_of(year=t.year, month=t.month, day=t.day, hour=t.hour, date=t.date)
    assert list(times_in(reader, "hour,day,month,year")) == list(t)
    assert list(times_in(reader, "date,hour")) == list(t)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"year": [2023], "week": [53]}, "ISO weeks"),
        ({"year": [2023], "month": [2], "day": [30]}, r"rows 2 \(year 2023, month 2, day 30"),
        ({"year": [2023], "month": ["Total"]}, "should hold the month"),
        ({"year": [2023], "day": [9]}, "do not make up a time"),
        ({"year": [2023], "x": [9]}, r"'x' \(unknown\)"),
        ({"month": [2], "day": [9]}, "lacks a column with the year"),
    ],
)
def test_columns_that_make_no_time(columns, message):
    with pytest.raises(ValueError, match=message):
        times_in(reader_of(**columns), ",".join(columns))


def test_what_a_table_takes_for_dates():
    rng = np.random.default_rng(0)
    months = pd.DatetimeIndex(rng.choice(pd.date_range("2019", periods=40, freq="MS"), 400))
    days = pd.DatetimeIndex(rng.choice(pd.date_range("2019", periods=900), 400))
    dates = {
        **{f"a{i}": spelled(months, form) for i, form in enumerate(["{t:%b-%y}", "{t:%YM%m}"])},
        "b": months.strftime("%Y%m").astype(int),
        "period": months.strftime("%m.%Y").astype(float),
        "c": days.strftime("%Y%m%d").astype(int),
    }
    for name, cells in dates.items():
        assert list(reader_of(**{name: cells}).infer(name)) == list(days if name == "c" else months)
    others = [
        *(rng.integers(10_000, 99_999, 400), rng.integers(20_201, 20_205, 400), months.year),
        *(np.arange(202_301, 202_341), np.arange(20_230_001, 20_230_400), [202_301] * 9),
        *(rng.uniform(1990, 2020, 400).round(2), rng.uniform(1, 12, 400).round(4)),
        [f"{year}{number:02}" for year in range(2019, 2024) for number in range(1, 41)],
        *(["10-20", "20-30", "30-40"], ["W12-34", "W30-32"], ["SET-12", "GEN-01"], ["1.2", "1.10"]),
        *(["2018-19", "2019-20", "2020-21"], ["2009-10", "2010-11", "2011-12"], ["M12", "M8"]),
    ]
    for cells in others:
        assert reader_of(a=list(cells)).infer("a").dtype.kind != "M", cells[0]
    assert reader_of(order_id=dates["b"]).infer("order_id").dtype.kind != "M"


@pytest.mark.parametrize("form", ["{t:%Y}Q{q}", "{t:%Y-%m}", "{t:%b %Y}", "{t:%YM%m}"])
def test_python_reads_periods_that_have_one_reading(form):
    times = pd.date_range("2021", periods=9, freq="QS")
    cells = pd.Series(spelled(times, form), name="when")
    assert list(as_times(cells)) == list(times)
    assert Column.infer("when", cells) == Column.infer("when", pd.Series(times))


@pytest.mark.parametrize("freq", ["MS", "W-MON"])
def test_python_refuses_periods_as_integers_and_says_how_to_convert(freq):
    times = pd.date_range("2022-10", periods=30, freq=freq)
    df = pd.DataFrame(
        {"ds": times.strftime("%Y%m" if freq == "MS" else "%G%V").astype(int), "y": 1}
    )
    with pytest.raises(ValueError, match="look like periods") as error:
        TubeForecaster(1).fit(df)
    code = str(error.value).split("Convert them with ")[1].split(", or ")[0].split(" for ")[0]
    assert list(eval(code, {"pd": pd, "df": df, "time": "ds"})) == list(times)


YEARS, MONTHS = np.repeat(np.arange(2015, 2020), 12), np.tile(np.arange(1, 13), 5)


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"month": MONTHS, "year": YEARS, "day": MONTHS % 7}, ["year, month"]),
        ({"YrSold": YEARS, "MoSold": MONTHS, "YearBuilt": YEARS - 30}, ["YrSold, MoSold"]),
        ({"year": YEARS, "month": np.array(calendar.month_abbr)[MONTHS]}, ["year, month"]),
        ({"year": YEARS}, ["year"]),
        ({"month": MONTHS.clip(0, 9), "day": 2 * MONTHS}, ["month, day"]),
        ({"Month": MONTHS.clip(0, 9), "sales_per_day": MONTHS}, ["Month"]),
        ({"month": MONTHS, "day": 2 * MONTHS}, []),
        ({"model_year": YEARS, "year_built": YEARS, "years": YEARS}, []),
        ({"birth_year": YEARS, "birth_month": MONTHS}, []),
        ({"year": 2020 - np.random.default_rng(0).geometric(0.15, 500)}, []),
        ({"year": YEARS - 2015, "month": MONTHS.clip(0, 9)}, []),
    ],
)
def test_columns_that_are_the_time_of_a_row(columns, found):
    schema = Schema.infer(frame := pd.DataFrame(columns), True)
    assert [each.column.name for each in find_calendars(schema, schema.encode(frame))] == found


def test_what_time_col_names():
    frame = pd.DataFrame({"a": ["Jan 2023"] * 2, "b": [2023, 2024], "c": ["Q1", "Q2"], "d": [5, 6]})
    assert time_parts(frame, "a") == time_parts(frame, "d") == time_parts(frame, "auto") == {}
    assert time_parts(frame, "b") == {"year": "b"}
    assert time_parts(frame, ["c", "b"]) == {"quarter": "c", "year": "b"}


@pytest.fixture(scope="module")
def rising():
    rng, step = np.random.default_rng(0), np.repeat(np.arange(42), 12)
    X = pd.DataFrame(
        {"x": rng.random(len(step)), "year": 2019 + step // 12, "month": 1 + step % 12}
    )
    return X, 5 * X["x"] + step + rng.normal(size=len(step)), step < 32


def test_only_later_rows_change_when_the_time_is_found(rising):
    X, y, is_past = rising
    found, plain = (
        TubeRegressor(preset="fast", random_state=0).fit(X[is_past], y[is_past], time_col=time)
        for time in ("auto", None)
    )
    assert (found.forward_.column, found.forward_.until) == ("year, month", "2021-08-01")
    assert np.array_equal(found.predict_interval(X[is_past]), plain.predict_interval(X[is_past]))
    assert found.evaluate(X[~is_past], y[~is_past]).coverage > 0.8
    assert plain.evaluate(X[~is_past], y[~is_past]).coverage < 0.6


def test_a_model_fitted_on_year_and_month_names(run, rising):
    X, y, is_past = rising
    table = X.assign(month=np.array(calendar.month_name)[X["month"]], y=y)
    table[is_past].to_csv("past.csv", index=False)
    table[-1:].to_csv("one.csv", index=False)
    assert (
        "by year, month"
        in run("fit past.csv --target y --time month,year -o own.tube --preset fast").out
    )
    run("predict own.tube one.csv -o out.csv")
    model, from_file = tubeloss.load("own.tube"), pd.read_csv("out.csv")["prediction"]
    assert model.predict(table[-1:]) == model.predict(X[-1:]) == pytest.approx(from_file, rel=1e-5)
    assert from_file.item() == pytest.approx(y.iloc[-1], abs=4)
