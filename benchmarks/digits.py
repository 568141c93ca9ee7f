"""Whether a release's digits lead back to true heights on NHANES: python -m benchmarks.digits"""

import warnings

import numpy as np

import popmask
from benchmarks import public_data
from benchmarks.planted import BMI

HEIGHTS = np.arange(1300, 2101) / 10


def recovered_share(height, weight, true_height) -> float:
    """Guess the height on the 0.1 grid whose weight, for the released product, lies nearest to that grid too."""
    weights = (np.asarray(height) * np.asarray(weight))[:, None] / HEIGHTS
    misfit = np.abs(weights - weights.round(1)).round(9) + 1e-12 * np.abs(HEIGHTS - np.mean(true_height))
    return float(np.mean(np.abs(HEIGHTS[misfit.argmin(axis=1)] - np.asarray(true_height)) < 0.01))


def main() -> None:
    warnings.simplefilter("ignore")
    table = popmask.read_table(public_data.require(public_data.NHANES))
    adults = table.rename(columns={"BMXHT": "height", "BMXWT": "weight", "RIDAGEYR": "age"}).query("age >= 20")
    adults = adults[["height", "weight", "age"]]
    print(popmask.check(adults, popmask.mask(adults, ["bmi"], variables=BMI, seed=0), ["bmi"], variables=BMI))

    body = adults.dropna().reset_index(names="person")  # a free column, to find each person's row again
    masked = popmask.mask(body, ["bmi"], variables=BMI, seed=0).sort_values("person")
    rng = np.random.default_rng(0)
    size = body.height * body.weight
    unrounded = np.cbrt(10_000 * size / rng.permutation(body.weight / (body.height / 100) ** 2))
    # Someone of nearly the same size is as good a match as the digits could be by chance.
    neighbour = body.height.to_numpy()[np.argsort(size.to_numpy())][
        (size.rank(method="first").astype(int) + 20) % len(body)
    ]
    print(f"\nTrue heights recovered, of {len(body):,}")
    print(f"  without rounding        {recovered_share(unrounded, size / unrounded, body.height):.2%}")
    print(f"  from popmask's release  {recovered_share(masked.height, masked.weight, body.height):.2%}")
    print(f"  by chance               {recovered_share(masked.height, masked.weight, neighbour):.2%}")


if __name__ == "__main__":
    main()
