"""A credit scorecard: monotonic bins, a logistic regression on their weight of evidence, and points.

``python examples/scorecard.py [loans.csv target]``, where the target has two classes. Without a file it
generates synthetic loans. It needs pandas.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from xptree import TreeDiscretizer, export_sql

BASE_POINTS, BASE_ODDS, POINTS_TO_DOUBLE_ODDS = 600, 50, 20
"""A total of 600 points means odds of 50 to 1 for the second class, and 620 means 100 to 1."""
MIN_INFORMATION_VALUE = 0.02


def make_loans(n_loans=8000):
    rng = np.random.default_rng(0)
    loans = pd.DataFrame(
        {
            "loan": [f"L{index}" for index in range(n_loans)],
            "age": rng.integers(18, 75, n_loans),
            "income": rng.lognormal(10.5, 0.5, n_loans).round(-2),
            "late payments": rng.poisson(0.6, n_loans),
            "home": rng.choice(["owns", "rents", "family"], n_loans),
        }
    )
    loans.loc[rng.random(n_loans) < 0.1, "income"] = np.nan
    has_low_income = loans["income"].isna() | (loans["income"] < 25_000)
    risk = loans["late payments"] + 1.5 * has_low_income + (loans["age"] < 25) - (loans["home"] == "owns")
    return loans.assign(outcome=np.where(risk + rng.logistic(size=n_loans) > 2, "bad", "good"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?")
parser.add_argument("target", nargs="?", default="outcome")
options = parser.parse_args()
X = pd.read_csv(options.path) if options.path else make_loans()
y = X.pop(options.target)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

bins = TreeDiscretizer(max_bins=5, min_bin_size=0.05, monotonic="auto", output="woe")
information = pd.Series(bins.fit(X_train, y_train).information_value_, X.columns)
print("Information value of each column:")
print(information.sort_values(ascending=False).round(3).to_string())

selected = X.columns[information >= MIN_INFORMATION_VALUE]
regression = LogisticRegression().fit(bins.fit_transform(X_train[selected], y_train), y_train)
auc = roc_auc_score(y_test, regression.decision_function(bins.transform(X_test[selected])))
print(f"\nHeld-out AUC: {auc:.3f}")
print(f"\nThe weights of evidence in SQL:\nSELECT {export_sql(bins)[:200]} ...")

# The total is linear in the log odds. Each column gets an equal part of the constant.
factor = POINTS_TO_DOUBLE_ODDS / np.log(2)
constant = BASE_POINTS + factor * (regression.intercept_[0] - np.log(BASE_ODDS))
card = pd.DataFrame(bins.bin_table())
coefficients = card["feature"].map(pd.Series(regression.coef_[0], selected))
card["points"] = (constant / len(selected) + factor * coefficients * card["woe"]).round().astype(int)
print(f"\nPoints; a higher total means that {regression.classes_[1]!r} is more likely:")
print(card[["feature", "bin", "count", "woe", "points"]].round(3).to_string(index=False))
