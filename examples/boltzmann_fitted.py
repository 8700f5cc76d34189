"""Fits a machine of order 3 to a patch of the digits, and samples its QUBO with dwave-samplers.

The patch has 12 pixels, so the machine's exact law is there to compare the samples with.
"""

from pathlib import Path

import numpy as np
from dwave.samplers import SimulatedAnnealingSampler

from duacompiler import compile_boltzmann, invariant_law

READS, SWEEPS = 1000, 500


def main() -> None:
    images = np.load(Path(__file__).with_name("digits.npz"))["pixels"].reshape(-1, 8, 8)
    patches = images[:, 2:6, 2:5].reshape(len(images), -1) > 0.5
    result = compile_boltzmann(patches, fit=3, goal="law")
    print(result.summary())

    # Held at temperature 1, the annealer is a Gibbs sampler.
    sampleset = SimulatedAnnealingSampler().sample(
        result.qubo.to_dimod(),
        num_reads=READS,
        beta_schedule_type="custom",
        beta_schedule=np.ones(SWEEPS),
        proposal_acceptance_criteria="Gibbs",
        seed=0,
    )
    samples = sampleset.record.sample[:, [sampleset.variables.index(name) for name in result.variables]]

    law = invariant_law(result.polynomial)
    states = (np.arange(law.size)[:, None] >> np.arange(patches.shape[1])) & 1
    exact, sampled = (states.T * law) @ states, (samples.T / READS) @ samples
    print("\nHow often each pixel is on")
    for title, shares in (
        ("digits", patches.mean(0)),
        ("machine", np.diag(exact)),
        ("samples", np.diag(sampled)),
    ):
        print(f"{title:<8}", *(f"{share:.2f}" for share in shares))
    error = np.abs(sampled - exact).max()
    print(f"For any pixel or pair of pixels, the samples are off the machine's law by at most {error:.3f}")


if __name__ == "__main__":
    main()
