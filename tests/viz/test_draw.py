import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value


def texts(drawing):
    svg = ElementTree.fromstring(drawing._repr_svg_())
    return [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_shows_labels_ops_data_and_gradients():
    a, b = Value(2.0, label="a"), Value(-3.0, label="b")
    loss = mg.exp(a * b + 6)
    loss.label = "loss"
    assert not any("grad" in text for text in texts(mg.draw(loss)))
    loss.backward()
    shown = set(texts(mg.draw(loss)))
    assert {"a", "2", "grad -3", "b", "-3", "grad 2", "×", "+", "6", "exp", "loss"} <= shown


def test_shows_shapes_and_labelled_constants_as_forward_saw_them():
    w, x = Value([1.0, 2.0], label="w"), Value(np.ones((5, 2)), label="x", requires_grad=False)
    loss = ((x * 2) @ w).sum()
    loss.backward()
    w.data -= 1
    assert {"x", "shape (5, 2)", "[1, 2]", "grad [10, 10]", "a @ b"} <= set(texts(mg.draw(loss)))


def test_a_shared_node_is_drawn_once():
    y = Value(1.0, label="x")
    for _ in range(30):
        y = y + y
    assert texts(mg.draw(y)).count("+") == 30


@pytest.mark.parametrize(
    "value", [Value(1.5), Value(1.5, requires_grad=False), Value(np.zeros((0, 3))) * 1.5]
)
def test_the_smallest_graphs(value):
    assert "1.5" in texts(mg.draw(value))


@pytest.mark.parametrize(
    "label",
    ['"]; x -> y', "<script>alert(1)</script>", "{a|b}", r"\N \G \n \\ end\ ", "&lt; &", "é λ ]]>"],
)
def test_a_label_stays_plain_text(label):
    shown = texts(mg.draw(Value(1.0, label=label.strip()) * 2))
    assert label.strip() in shown and len(shown) == 5


def test_unprintable_and_endless_labels():
    assert r"a\nb\x00" in texts(mg.draw(Value(1.0, label="a\nb\0")))
    assert "x" * 120 + "…" in texts(mg.draw(Value(1.0, label="x" * 100_000)))


def test_a_huge_graph_is_cut_and_says_so():
    y = Value(1.0)
    for _ in range(100_000):
        y = -y
    shown = texts(mg.draw(y))
    assert shown.count("negative") == 300
    assert any("Cut to the last 300 nodes" in text for text in shown)
    wide = np.concatenate([Value([1.0]) for _ in range(1000)])
    assert texts(mg.draw(wide, max_nodes=10)).count("[1]") == 9


def test_saves_three_formats_with_no_graphviz_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    drawing = mg.draw(Value(1.0) * 2)
    for name, start in [("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG"), ("g.dot", b"digraph")]:
        drawing.save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(ValueError, match=".svg, .png or .dot"):
        drawing.save(tmp_path / "g.txt")
    assert not (tmp_path / "g.txt").exists()


def test_a_missing_extra_names_the_install_command(monkeypatch, tmp_path):
    a = Value(1.0, label="a")
    for module, use in [
        ("pygraphviz", lambda: mg.draw(a).save(tmp_path / "g.svg")),
        ("sympy", lambda: mg.formula(a, a)),
        ("matplotlib.pyplot", lambda: mg.plot_losses(None)),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[viz\]"'):
            use()


def test_importing_minigrad_imports_no_extra():
    code = "import sys, minigrad; print({'sympy', 'matplotlib', 'pygraphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
