"""A stand-in for a live service: it shows each visitor an offer and logs the outcome.

python shop.py LOG.csv          uses the shop's old rule
python shop.py LOG.csv MODEL    uses a registered model, exploring
"""

import csv
import sys
import zlib
from pathlib import Path

import numpy as np

VISITS = 8000
OFFERS = np.array(["none", "discount", "shipping"])


def old_rule(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """No offer for half of the visitors, and either one for the rest."""
    chances = np.array([0.5, 0.25, 0.25])
    picks = random.choice(3, VISITS, p=chances)
    return OFFERS[picks], chances[picks]


def ask_model(uri: str, segment: np.ndarray, basket: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import mlflow

    policy = mlflow.pyfunc.load_model(uri)
    answer = policy.predict({"obs.segment": segment, "obs.basket": basket}, params={"explore": True})
    return answer["action"], np.exp(answer["action_logp"])


def main(log: str, model: str | None = None) -> None:
    random = np.random.default_rng(zlib.crc32(log.encode()))
    segment, basket = random.choice(["new", "regular"], VISITS), random.uniform(5, 100, VISITS).round(2)
    offer, chance = ask_model(model, segment, basket) if model else old_rule(random)

    # What the policy has to find out from the logs.
    wanted = np.where(segment == "new", "discount", np.where(basket > 50, "shipping", "none"))
    profit = (random.random(VISITS) < np.where(offer == wanted, 0.8, 0.2)).astype(int)

    Path(log).parent.mkdir(exist_ok=True)
    with Path(log).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["segment", "basket", "offer", "chance", "profit"])
        writer.writerows(zip(segment, basket, offer, chance, profit, strict=True))
    print(f"{VISITS} visits, mean profit {profit.mean():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
