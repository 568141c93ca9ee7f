"""Each private method's epsilon by a second accountant: python -m benchmarks.accountants"""

import warnings

import numpy as np
from prv_accountant import GaussianMechanism, PoissonSubsampledGaussianMechanism, PRVAccountant

from benchmarks.privacy import table_and_domain
from popmask.methods.base import Inputs
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame


def tight_epsilon(account):
    """An upper bound by composing privacy losses (Gopi et al., 2021), which is tighter than a Rényi one.

    Discrete Gaussian and Gumbel noise count as the Gaussian of the same concentrated privacy.
    """
    precision = sum(
        own.count * (own.sensitivity / own.scale) ** 2 for own in account.mechanisms if own.sampling_rate == 1
    )
    sampled = [own for own in account.mechanisms if own.sampling_rate < 1]
    losses = [PoissonSubsampledGaussianMechanism(own.sampling_rate, own.scale / own.sensitivity) for own in sampled]
    counts = [1, *(own.count for own in sampled)]
    accountant = PRVAccountant([GaussianMechanism(precision**-0.5), *losses], 0.01, account.delta / 1000, counts)
    return accountant.compute_epsilon(account.delta, counts)[2]


def main():
    warnings.simplefilter("ignore")
    frame, domain = table_and_domain("Adult")
    for name in "marginals", "dpgan", "pategan":
        for epsilon in 1, 8:
            method = make_method(name, {"epsilon": epsilon, "delta": 1e-6, "domain": domain})
            curator = method.curator(None)
            method.fit(Inputs(from_frame(frame, "Adult")), np.random.default_rng(), curator)
            print(f"{name}: ours {curator.account.epsilon_spent:.3f}, theirs {tight_epsilon(curator.account):.3f}")


if __name__ == "__main__":
    main()
