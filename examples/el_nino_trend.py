"""Has the sea off Peru warmed? The trend with a band that allows for El Niño, beside one that does not."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import xned  # noqa: F401

table = pd.read_csv(Path(__file__).parent / "data" / "elnino_sst.csv", parse_dates=["time"], index_col="time")
by_month = table.to_xarray().sst.groupby("time.month")
anomaly = (by_month - by_month.mean()).rename("Niño 1+2 anomaly").assign_attrs(units="K")

dependent_fit = anomaly.ned.regress("time")
independent_fit = anomaly.ned.regress(
    "time", bandwidth=dependent_fit.bandwidth, neighbors=dependent_fit.neighbors, dependence="independent"
)
print(dependent_fit, dependent_fit.dependence, sep="\n")

figure, axes = plt.subplots(1, 2, figsize=(12, 4), sharey=True, layout="constrained")
for fit, ax, title in zip(
    (dependent_fit, independent_fit), axes, ("dependence estimated", "months taken as independent"), strict=True
):
    fit.plot(ax=ax)
    ax.set_title(f"{title}: n_eff = {float(fit.interval(time='1980-01-01').n_eff):.0f}")
figure.savefig("el_nino_trend.png", dpi=90)
