from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from policyline.tasks.tracking import charts


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=20))
def test_any_curve_stays_inside_its_picture_and_has_distinct_ticks(values):
    picture = ElementTree.fromstring(charts.curve(range(len(values)), values, "steps"))
    for point in picture.find("{*}polyline").get("points").split():
        x, y = map(float, point.split(","))
        assert 0 < x < float(picture.get("width")) and 0 < y < float(picture.get("height"))
    ticks = [text.text for text in picture.findall("{*}text[@text-anchor='end']")]
    assert len(set(ticks)) == len(ticks) >= 2


def test_a_label_stays_text():
    picture = ElementTree.fromstring(charts.intervals({"<b> & co": (1, 2, 3)}))
    assert "<b> & co" in [text.text for text in picture.findall("{*}text")]
