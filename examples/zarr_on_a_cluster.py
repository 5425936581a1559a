"""Grid five million unordered observations from one zarr store into another, on two worker processes."""

import tempfile
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

import xned  # noqa: F401


def compute_true_field(lon, lat):
    return 28 * np.cos(np.radians(lat)) ** 2 + 3 * np.sin(np.radians(3 * lon)) * np.cos(np.radians(lat))


def write_archive(path, row_count=5_000_000, chunk_size=500_000):
    """Simulated retrievals, scattered evenly over the globe."""
    rng = da.random.default_rng(0)
    lon = rng.uniform(-180, 180, row_count, chunks=chunk_size)
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, row_count, chunks=chunk_size)))
    sst = compute_true_field(lon, lat) + rng.normal(0, 1, row_count, chunks=chunk_size)
    archive = xr.Dataset({"sst": ("obs", sst, {"units": "degC"})}, {"lon": ("obs", lon), "lat": ("obs", lat)})
    archive.to_zarr(path, zarr_format=2)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as output_directory,
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GB", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        source, destination = Path(output_directory, "observations.zarr"), Path(output_directory, "map.zarr")
        write_archive(source)

        fit = xr.open_zarr(source).sst.ned.regress(["lon", "lat"], bandwidth="100 km")
        grid = fit.predict(
            lat=np.arange(-89.75, 90, 0.5), lon=np.arange(-179.75, 180, 0.5), chunks={"lat": 90, "lon": -1}
        )
        grid.to_zarr(destination, zarr_format=2)

        sst = xr.open_zarr(destination).sst
        print(sst)
        print(f"rms error: {float(np.sqrt(((sst - compute_true_field(sst.lon, sst.lat)) ** 2).mean())):.3f} degC")
        sst.plot(x="lon", size=4, aspect=2.4, vmin=0)
        plt.savefig("zarr_on_a_cluster.png", dpi=90, bbox_inches="tight")
