from policyline.flows.progress import bar_line

FIGURES = "5,000,000/10,000,000 steps, 120,000/s, return 1,234.5"


def test_the_bar_gives_way_to_the_figures_and_never_wraps():
    assert bar_line(0.5, FIGURES, 120) == f"{'━' * 12}{'·' * 12}  50% {FIGURES}"
    assert bar_line(0.5, FIGURES, 80).endswith(FIGURES)
    assert all(len(bar_line(0.5, FIGURES, columns)) < columns for columns in range(1, 121))
