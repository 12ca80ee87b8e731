"""Predict customer churn: ``python examples/churn.py Telco-Customer-Churn.csv [plot.png]``.

The file is IBM's Telco table as published, with its ID column, text categories and blank values. This needs
pandas and matplotlib.
"""

import argparse

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score

from xptree import DecisionTreeClassifier, export_rules, plot_tree

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
parser.add_argument("plot_path", nargs="?", default="churn.png")
options = parser.parse_args()
X = pd.read_csv(options.path)
y = X.pop("Churn")

tree = DecisionTreeClassifier(criterion="gain_ratio", max_depth=6, class_weight="balanced")
grid = {"min_samples_leaf": [1, 20, 100], "min_impurity_decrease": [0.0, 0.001]}
search = GridSearchCV(tree, grid, scoring="roc_auc", cv=3)
# The search's best score is optimistic, so nested cross-validation scores the search itself.
scores = cross_val_score(search, X, y, scoring="roc_auc", cv=StratifiedKFold(5, shuffle=True, random_state=0))
print(f"Cross-validated AUC: {scores.mean():.3f} (folds from {scores.min():.3f} to {scores.max():.3f})")

model = search.fit(X, y).best_estimator_
print(f"Chosen: {search.best_params_}, with {model.get_n_leaves()} leaves\n\nImportances:")
print(pd.Series(model.feature_importances_, X.columns).nlargest(8).round(3).to_string())
print(f"\nRules, in which support and confidence count the balanced weights:\n{export_rules(model)}")
print(f"\nThe first customer:\n{model.explain(X[:1], probability_of='Yes')}")

style = {"filled": True, "rounded": True, "proportion": True, "impurity": False, "class_counts": True}
plot_tree(model, max_depth=3, highlight=X[:1], **style)
plt.savefig(options.plot_path)
plt.close()
print(f"\nSaved the plot to {options.plot_path}")
