"""Batch inference on Dask. A model pickles as its graph, and each worker compiles it for its own CPU.

    pip install "dask[distributed]"
    python examples/dask_inference.py [SCHEDULER_ADDRESS]

Without an address it starts two worker processes on this machine.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from distributed import Client

import nnopt


def local_client() -> Client:
    """Starts two workers that listen only on the loopback address, with no dashboard."""
    return Client(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def predict(batch: np.ndarray, model: nnopt.Model) -> np.ndarray:
    return model(batch)


def predict_all(client: Client, model: nnopt.Model, batches: Sequence[np.ndarray]) -> list[np.ndarray]:
    shared = client.scatter(model, broadcast=True)  # travels to each worker once, not with each task
    return client.gather(client.map(predict, client.scatter(list(batches)), model=shared))


def main() -> None:
    # One thread per call, since Dask already runs a task on each core.
    model = nnopt.compile(Path(__file__).with_name("stripes.mlir"), threads=1)
    random = np.random.default_rng(0)
    batches = [random.uniform(0, 255, (size, 96, 96, 3)).astype(np.float32) for size in range(1, 13)]
    with Client(sys.argv[1]) if len(sys.argv) > 1 else local_client() as client:
        results = predict_all(client, model, batches)
        workers = len(client.nthreads())
    difference = max(np.abs(result - model(batch)).max() for result, batch in zip(results, batches))
    print(
        f"{sum(map(len, results))} images on {workers} workers; largest difference from a local run: {difference:.1e}"
    )


if __name__ == "__main__":
    main()
