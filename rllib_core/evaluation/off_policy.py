"""A policy's value on logs: every estimator, which one to believe, and whether to believe any."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from policyline.rllib_core.evaluation.features import Features
from policyline.rllib_core.evaluation.fitted_q import FittedQ, Transitions, strays
from policyline.rllib_core.evaluation.importance import Tally
from policyline.rllib_core.evaluation.intervals import Estimate, Resampled, resample_counts
from policyline.rllib_core.evaluation.survey import Survey, rank
from policyline.rllib_core.evaluation.target import Seen, Target
from policyline.rllib_core.offline.dataset import Dataset
from policyline.rllib_core.offline.episodes import Episodes

FOLDS = 3
MIN_EPISODES = 20
MIN_EFFECTIVE = 50
MIN_COVERAGE = 0.95
MAX_BLUR = 0.1
MAX_LOOSENESS = 0.3
MAX_CUT_SHORT = 0.05


@dataclass(frozen=True)
class Valuation:
    """The estimates of one policy's value. They are reliable if there are no `doubts`."""

    estimates: dict[str, Resampled]
    headline: str
    horizon: int
    coverage: float
    effective_sample_size: float | None
    doubts: list[str]
    notes: list[str]
    possible: tuple[float, float]  # The least and most that the logged rewards could add up to.

    def estimate(self, name: str) -> Estimate:
        """One of the estimates, its interval cut down to what is possible."""
        found = self.estimates[name].uncertain().estimate(name)
        if found.low is None or found.high is None:
            return found
        low, high = max(found.low, self.possible[0]), min(found.high, self.possible[1])
        return Estimate(name=name, value=found.value, low=min(low, found.value), high=max(high, found.value))


def value_on_logs(
    target: Target, dataset: Dataset, survey: Survey, gamma: float, horizon: int | None = None
) -> Valuation:
    """The discounted return that `target` would earn from the logs' starting states.

    The headline is doubly robust where the importance weights can bear it, and else the fitted Q.
    """
    horizon = survey.horizon(gamma, horizon)
    counts = resample_counts(survey.groups)
    seen = target.see(survey.sample, survey.time_limit)
    features = Features.fit(target, seen)
    steps = features.transitions(seen)
    fit = FittedQ.fit(steps, gamma, horizon)
    fitted = _fitted_value(features, seen, steps, fit, survey, counts)
    if dataset.episodes < MIN_EPISODES:
        fitted.doubts.insert(0, f"the logs hold only {dataset.episodes} of the {MIN_EPISODES} episodes needed")
    elif len(survey.sample) == 1:
        fitted.doubts.insert(0, "the episodes are so large that Q is fitted on only one")
    if obstacle := _why_no_weights(target, dataset):
        return replace(fitted, notes=[f"Importance sampling and doubly robust are left out: {obstacle}."])

    # Here Q only lessens noise. The worst-case values of unknown cells would add some, so they are left out.
    steps = steps.within(fit.supported)
    tally = _cross_fitted_tally(target, seen, steps, survey, gamma, horizon)
    if len(survey.sample) < dataset.episodes:
        fit = FittedQ.fit(steps, gamma, horizon)
        rest = dataset.map(partial(_tally_rest, features=features, fit=fit, survey=survey.without_sample()))
        tally = sum(filter(None, rest), tally)
    cut = steps.alive[survey.sample.last_rows] & (survey.sample.lengths < horizon)
    return _with_weights(fitted, tally, counts, float(np.mean(cut * gamma**survey.sample.lengths)))


def _why_no_weights(target: Target, dataset: Dataset) -> str | None:
    if target.as_logged:
        return None
    if not dataset.has_logp:
        return "the logs hold no action probabilities"
    if target.continuous and dataset.deterministic:
        return "the logs' continuous actions were chosen greedily"
    if target.continuous and not target.explore:
        return "a greedy policy's continuous actions never match the logged ones"
    return None


def _fitted_value(
    features: Features, seen: Seen, steps: Transitions, fit: FittedQ, survey: Survey, counts: np.ndarray
) -> Valuation:
    """FQE alone. Its interval adds what unsupported steps could earn, and what the size of cells changes."""
    horizon = len(fit.weights) - 1
    least, most = np.multiply(survey.reward_range, np.sum(fit.gamma ** np.arange(horizon))).tolist()
    value = min(max(fit.value(steps), least), most)
    influence, leverage = fit.influence(steps)
    by_group = np.bincount(np.repeat(survey.group, seen.episodes.lengths), influence, survey.groups)
    chance, steps_lost = strays(steps, fit.gamma, horizon)
    # The outcome that the logs lack: a row earns another reward or, in a soft cell, ends its episode.
    stake = np.ptp(steps.reward) + (0 if steps.exact else abs(value))
    typical_leverage = (leverage**2).sum() / max(np.abs(leverage).sum(), 1e-300)
    estimate = Resampled(
        value,
        value + (counts[1:] - 1) @ by_group,
        min(survey.groups, len(survey.sample)),
        unseen=float(typical_leverage * stake),
        slack=steps_lost * float(np.ptp(steps.reward_range)),
    )
    doubts = []
    if chance > 1 - MIN_COVERAGE:
        doubts.append(f"the logs cover only {1 - chance:.0%} of what the policy does")
    if not steps.exact:
        coarse = features.coarser().transitions(seen)
        disagreement = abs(value - FittedQ.fit(coarse, fit.gamma, horizon).value(coarse))
        estimate = replace(estimate, slack=estimate.slack + disagreement)
        scale = max(abs(value), float(np.ptp(seen.episodes.returns(fit.gamma))))
        if features.blur > MAX_BLUR:
            doubts.append("the states or actions are too varied for a Q function fitted on these logs")
        elif 2 * estimate.uncertain().error + estimate.slack > MAX_LOOSENESS * scale:
            doubts.append("the fitted Q function hangs on a few rows, or on the size of its cells")
        # A drift slower than a cell's width is invisible at any resolution, and can end an episode early.
        drift = features.blur**0.5 * abs(value) * (horizon > 1)
        estimate = replace(estimate, slack=estimate.slack + max(drift - disagreement, 0.0))
    return Valuation({"fqe": estimate}, "fqe", horizon, max(1 - chance, 0.0), None, doubts, [], (least, most))


def _with_weights(fitted: Valuation, tally: Tally, counts: np.ndarray, cut_short: float) -> Valuation:
    """Adds the weighted estimators, and makes `dr` the headline if the weights are sound."""
    episodes, effective = int(tally.episodes.sum()), tally.effective_sample_size
    estimates = tally.estimates(counts) if effective > 0 else {}
    notes = []
    if left_out := [name for name in ("is", "pdis", "wis", "wpdis", "dr") if name not in estimates]:
        cause = "the weights are too large" if effective > 0 else "no episode follows the policy to its end"
        notes.append(f"{', '.join(left_out)} are left out: {cause}.")
    result = replace(fitted, estimates=estimates | fitted.estimates, effective_sample_size=effective, notes=notes)
    needed = min(MIN_EFFECTIVE, max(MIN_EPISODES, episodes / 2))
    if effective < needed - 1e-3 or "is" not in estimates:
        doubt = f"the effective sample size is {effective:.3g}, and {needed:.0f} is needed"
        return replace(result, doubts=[*result.doubts, doubt] if result.doubts else [])
    if cut_short > MAX_CUT_SHORT:
        return result  # The weighted estimates lean on the fitted Q for the rest of those episodes.

    # The mean weight estimates the covered share without any model. The cells decide within its bounds.
    least, most = tally.mean_weight(counts).uncertain().bounds(0.999)
    if least > 1 / MIN_COVERAGE:
        doubt = f"the mean weight is at least {least:.3g} and should be 1, so the logged probabilities are wrong"
        return replace(result, doubts=[*result.doubts, doubt])
    coverage = min(max(fitted.coverage, least), most, 1.0)
    if coverage < MIN_COVERAGE:
        doubts = result.doubts or [f"the logs cover only {coverage:.0%} of what the policy does"]
        return replace(result, coverage=coverage, doubts=doubts)
    fqe = fitted.estimates["fqe"].uncertain()
    slack = (1 - coverage) * (tally.highest - tally.lowest) + cut_short * (2 * fqe.error + fqe.slack)
    widened = {name: replace(estimate, slack=slack) for name, estimate in estimates.items()}
    return replace(result, estimates=widened | fitted.estimates, headline="dr", coverage=coverage, doubts=[])


def _cross_fitted_tally(
    target: Target, seen: Seen, steps: Transitions, survey: Survey, gamma: float, horizon: int
) -> Tally:
    """Judges each fold of the sample with a Q fitted on the others."""
    fold = np.repeat(survey.group % FOLDS, seen.episodes.lengths)
    values = np.zeros((3, len(fold)))
    for number in np.unique(fold):
        # A trace of the fold's own rows stays, to fill cells that no other fold has.
        fit = FittedQ.fit(steps, gamma, horizon, np.where(fold == number, 1e-6, 1.0))
        values += (fold == number) * fit.row_values(steps)
    return _tally(target, seen, steps, values, survey.group, survey, gamma, horizon)


def _tally_rest(episodes: Episodes, features: Features, fit: FittedQ, survey: Survey) -> Tally | None:
    """The episodes of one partition that the fit has not seen."""

    def tally(part: Episodes) -> Tally:
        seen = features.target.see(part, survey.time_limit)
        steps = features.transitions(seen).within(fit.supported)
        group = (part.keys % np.uint64(survey.groups)).astype(np.int64)
        horizon = len(fit.weights) - 1
        return _tally(features.target, seen, steps, fit.row_values(steps), group, survey, fit.gamma, horizon)

    rest = episodes.select(rank(episodes) > survey.threshold)
    return reduce(operator.add, map(tally, rest.chunks())) if len(rest) else None


def _tally(
    target: Target,
    seen: Seen,
    steps: Transitions,
    values: np.ndarray,
    group: np.ndarray,
    survey: Survey,
    gamma: float,
    horizon: int,
) -> Tally:
    taken, here, after = values
    episodes, counted = seen.episodes, steps.step < horizon
    last = np.zeros(episodes.rows, bool)
    last[episodes.last_rows] = True
    # An episode cut off before the horizon has not ended: the fitted value stands in for the rest of it.
    reward = steps.reward + gamma * after * last
    return Tally.of(
        lengths=np.minimum(episodes.lengths, horizon),
        group=group,
        start_value=here[episodes.offsets[:-1]],
        log_ratio=target.log_ratios(seen)[counted],
        reward=reward[counted],
        error=(steps.reward + gamma * after - taken)[counted],
        gamma=gamma,
        shape=(survey.groups, min(survey.longest, horizon)),
    )
