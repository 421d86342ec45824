"""The heading and the opening sentences of a section."""

from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.scores import ModelScores, format_confidence
from pygmbr.runs.results import BASELINES, SELECTION_METRIC


def format_heading(report: BenchmarkReport) -> str:
    data = report.data
    # Release 0.2.0 stored no dates.
    dates = (
        [f"{data['first_time'][:10]} to {data['last_time'][:10]}"] if data.get("first_time") else []
    )
    return ", ".join([report.data_name, *dates, f"{report.test_metrics['users']:,} scored users"])


def describe_lift(report: BenchmarkReport) -> str:
    """Compare the reference with the simple baseline that has the highest test score."""
    model = report.reference_scores
    baselines = [
        scores
        for name, scores in report.scores_by_model.items()
        if name in BASELINES and scores is not model
    ]
    if model is None or not baselines:
        return ""
    baseline = max(baselines, key=_get_mean_score)
    role = "reference" if model.model == report.reference else "best model on validation"
    scores = (
        f"The {role}, {model.model}, has a test {SELECTION_METRIC} of "
        f"{_get_mean_score(model):.4f}, against {_get_mean_score(baseline):.4f} for "
        f"{baseline.model}, the best simple baseline"
    )
    level = format_confidence(report.confidence)
    if lift := model.compute_lift(baseline, SELECTION_METRIC, report.confidence):
        bounds = f"{lift.low:+.1%} to {lift.high:+.1%}"
        return f"{scores}: a lift of {lift.mean:+.1%} ({level} interval {bounds})."
    if difference := model.compute_difference(baseline, SELECTION_METRIC, report.confidence):
        bounds = f"{difference.low:+.4f} to {difference.high:+.4f}"
        return f"{scores}: a difference of {difference.mean:+.4f} ({level} interval {bounds})."
    return f"{scores}."


def describe_known_users(report: BenchmarkReport) -> str:
    user_count, known_count = (report.test_metrics[name] for name in ("users", "known/users"))
    if known_count == user_count:
        return f"All {user_count:,} scored users occur in the training data."
    return (
        f"{known_count:,} of the {user_count:,} scored users ({known_count / user_count:.0%}) "
        "occur in the training data. The frozen scores of the others measure the fallback list."
    )


def describe_data(report: BenchmarkReport) -> str:
    data, benchmark = report.data, report.benchmark
    test_start = (
        f", tested from {data['test_start'].replace('T', ' ')} UTC"
        if data.get("test_start")
        else ""
    )
    return (
        f"Split {benchmark.split}{test_start}, protocol {benchmark.protocol}. "
        f"{data['users']:,} training users and {data['items']:,} items; "
        f"{data['validation']:,} validation and {data['test']:,} test pairs. "
        f"Data fingerprint {benchmark.fingerprint}."
    )


def _get_mean_score(scores: ModelScores) -> float:
    score = scores.compute_score(SELECTION_METRIC)
    assert score is not None
    return score.mean
