"""How well do 61 years fix the mean sea temperature off Peru? From a variogram to a proved bound."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xned

table = pd.read_csv(Path(__file__).parent / "data" / "elnino_sst.csv", parse_dates=["time"], index_col="time")
by_month = table.to_xarray().sst.groupby("time.month")
anomaly = (by_month - by_month.mean()).assign_attrs(units="K")

model, mean = anomaly.ned.dependence("time"), anomaly.ned.mean("time")
print(model)
print(f"{anomaly.size} months have an effective sample size of {float(mean.n_eff):.0f}")
print(f"estimated radius: {float(mean.upper - mean.estimate):.2f} K")

# The bound holds only if its assumptions do. These are taken from the model, with a safety margin.
assumptions = xned.NED.finite_range("2 years", std="1.2 K", bound="5 K")
bound = anomaly.ned.bernstein("time", assumptions, t=np.linspace(0.2, 2, 40))
print(f"proved radius: {float(bound.radius):.2f} K, by {bound.method.item()}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
model.plot(ax=left)
xned.plot_tail(bound, ax=right)
figure.savefig("diagnostics_to_bound.png", dpi=90)
