from html.parser import HTMLParser

import duacompiler as duac
from tests.networks import mlp

HOSTILE = '</text></td><script>alert("x")</script>\x1b[31m'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    source = mlp(3, 4, 2)
    source.graph.node[0].name = HOSTILE
    source.graph.output[0].name = source.graph.node[-1].output[0] = HOSTILE + "y"
    compiled = duac.compile(source, epsilon="5%", draws=200, report=tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert "script" not in page.tags and not {"src", "href"} & page.attributes
    assert '<script>alert("x")</script>' in page.text and "The contract holds" in page.text
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (5, 9)
    assert "\x1b" not in compiled.summary() + duac.inspect(source)
    at_half = {point.network: point.error for point in compiled.report.sweep if point.drop_rate == 0.5}
    built = {round(p.drop_rate, 6): p.error for p in compiled.report.sweep if p.network == "compiled"}
    assert built[0.5] < 1.1 < built[0.52] < built[0.7]  # It is not rescaled for the true rate.
    assert (
        at_half["compiled"] < 1.1
        and at_half["compiled"]
        < at_half["plain replication of equal size"]
        < at_half["source under plain dropout"]
    )
