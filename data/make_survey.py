"""Writes survey.csv, the tutorial's made-up survey, in the current folder. It describes nobody."""

import numpy as np
import pandas as pd

ROWS = 1500
REFUSED = -9


def survey() -> pd.DataFrame:
    rng = np.random.default_rng(2)
    age = rng.integers(5, 86, ROWS)
    region = rng.choice(["north", "south", "east", "west"], ROWS, p=[0.4, 0.3, 0.2, 0.1])
    education = rng.choice(3, ROWS, p=[0.35, 0.4, 0.25]) * (age >= 18)
    level = 7.2 + 0.3 * education + 0.35 * (region == "north") - ((age - 50) / 40) ** 2
    income = pd.Series(np.exp(level + rng.normal(0, 0.3, ROWS)).round(), dtype="Int64").where(age >= 16)
    refused = income.notna() & (rng.random(ROWS) < 0.05)
    return pd.DataFrame(
        {
            "respondent_id": np.arange(10_001, 10_001 + ROWS),
            "region": region,
            "sex": rng.choice(["female", "male"], ROWS),
            "age": age,
            "education": np.array(["primary", "secondary", "tertiary"])[education],
            "income": income.mask(refused, REFUSED),
            "tax": (income * 0.2).round().astype("Int64").mask(refused, REFUSED),
            "survey_weight": (np.where(region == "west", 400, 900) * rng.uniform(0.7, 1.3, ROWS)).round(1),
        }
    )


if __name__ == "__main__":
    survey().to_csv("survey.csv", index=False)
