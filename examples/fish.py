"""ID3 on a list of five rows: is it a fish?"""

from xptree import ID3Classifier, export_dict

rows = [[1, 1], [1, 1], [1, 0], [0, 1], [0, 1]]
is_fish = ["yes", "yes", "no", "no", "no"]

model = ID3Classifier(categorical_features="all").fit(rows, is_fish)
print(export_dict(model, feature_names=["no surfacing", "flippers"]))
print("Stays under water, has no flippers:", model.predict([[1, 0]])[0])
