"""`explain` as text and as a page."""

from html.parser import HTMLParser

import numpy as np
from oracle import grid

import plait


class Page(HTMLParser):
    """The tags used, and the class and text of each line of source."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.lines, self.text, self.depth = set(), [], "", 0
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        kinds = dict(attributes).get("class", "").split()
        if "line" in kinds:
            self.lines.append([kinds[-1], ""])
        self.depth += tag == "div" and bool(self.depth or "line" in kinds)

    def handle_endtag(self, tag):
        self.depth -= tag == "div" and self.depth > 0

    def handle_data(self, data):
        self.text += data
        if self.depth:
            self.lines[-1][1] += data

    def kind_of(self, text):
        (kind,) = (kind for kind, line in self.lines if text in line)
        return kind


def double(x):
    return x + x


def mixed(x):
    """</code><script>alert("&amp;")</script>"""
    y = double(np.exp(x))
    z = np.frombuffer(y.tobytes())
    return z / z.sum()


def test_the_page_marks_lines_and_keeps_source_as_text(tmp_path):
    explanation = plait.explain(mixed, grid(100) / 50)
    explanation.save(tmp_path / "page.html")
    saved, inline = Page((tmp_path / "page.html").read_text()), Page(explanation._repr_html_())
    for page in (saved, inline):
        assert "svg" in page.tags
        assert page.tags.isdisjoint({"script", "link", "img"})
        assert page.kind_of(mixed.__doc__) == "line"
        assert page.kind_of("x + x") == page.kind_of("z / z.sum()") == "fused"
        assert page.kind_of(explanation.uncompiled[0].reason) == "slow"
        assert explanation.ir("fused") in page.text
    assert explanation.ir("assembly") in saved.text


def test_a_function_without_source_has_a_page_and_its_names_stay_text():
    function = eval(compile("lambda x: x * 2 + 1", '"><img src=x>', "eval"))
    function.__qualname__ = "<img src=y>"
    page = Page(plait.explain(function, grid(9))._repr_html_())
    assert page.kind_of("the source is not available") == "fused"
    assert "img" not in page.tags


def test_bytes_saved_are_those_of_the_arrays_that_fusion_removes():
    x = grid(1000, 10)
    assert plait.explain(lambda x: x + 1, x).bytes_saved == 0
    explanation = plait.explain(lambda x: np.exp(x * 2) + 1, x)
    assert explanation.bytes_saved == 2 * x.nbytes
    assert "temporaries avoided: 160 kB" in str(explanation)


def test_the_graph_leads_from_the_inputs_through_the_kernels_to_the_result():
    def centre(x, gain):
        total = x.sum(axis=0)
        return (x - total) * gain

    (region,) = plait.explain(centre, grid(20_000, 40), grid(40)).regions
    last = len(region.kernels) - 1
    assert {name for source, target, name in region.edges if source is None and target == last} == {"x", "gain"}
    (summing,) = (source for source, target, name in region.edges if source is not None and target == last)
    assert (None, summing, "x") in region.edges
    assert {source for source, target, _ in region.edges if target is None} == {last}


def test_shape_facts_give_each_size_one_line():
    facts = plait.explain(lambda x: (x[1:] - x[:-1]) * x.shape[1] ** -0.5, grid(9, 60)).facts
    assert facts == ["x: float64[x_0, x_1]", "x_0 >= 2", "x_1 >= 5"]
