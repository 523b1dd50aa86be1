"""Functions, the evaluator, the verifier and the printer, on graphs built by hand."""

import numpy as np
import pytest

from blockloop.engine.ir import arrays, control
from blockloop.engine.ir.evaluation import Evaluation
from blockloop.engine.ir.graph import ONE, SHIFT, Graph, Node, nodes_of
from blockloop.engine.ir.ops import Op, Product
from blockloop.engine.ir.printing import Printer
from blockloop.engine.ir.rewrite import Rewriter
from blockloop.engine.ir.verify import Malformed, verify


def halving(graph, start, floor):
    """Halve while the value is above `floor`, at most 10 times."""
    with control.placeholders(graph, [1, 1, 1]) as arguments:
        half = arrays.elementwise(graph, Op.DIV, arguments[2], graph.lift(np.array(2.0)))
        goes_on = arrays.elementwise(graph, Op.LT, floor, half)
        return control.loop(graph, 10, arguments, [goes_on, half], [np.array(ONE), start])


def test_a_loop_at_several_points_stops_for_each_on_its_own():
    graph = Graph()
    start, floor = graph.leaf(Op.INPUT, (2,), "u")
    goes_on, last = halving(graph, np.array(start), np.array(floor))
    given = np.array([[8.0, 8.0, 4096.0], [3.0, 1.0, 1.0]])
    evaluation = Evaluation(graph, 3, lambda leaf: given[[leaf.payload.first]])
    assert evaluation(np.array([goes_on, last])).tolist() == [[0, 0, 1], [2, 1, 4]]


def test_equal_loops_are_one_node_and_a_constant_goes_into_the_body():
    graph = Graph()
    start, floor = map(np.array, graph.leaf(Op.INPUT, (2,), "u"))
    last = halving(graph, start, floor)[1]
    assert halving(graph, start, floor)[1] == last
    three = graph.lift(np.array(3.0))
    fixed = Rewriter(graph, lambda leaf: three if leaf == graph.node(int(floor)) else None)(last)
    assert fixed == halving(graph, start, three)[1]
    assert Printer(graph).define(nodes_of(fixed)) == [
        "%0 = input (u)",
        "%1 = while (at most 10 passes) 1, %0",
        "    (%2, %3, %4):",
        "        %5 = div %4, 2",
        "        %6 = lt 3, %5",
        "        return %6, %5",
        "%7 = result (1) %1",
    ]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda a: Node(Op.ADD, (a,)), "number of operands"),
        (lambda a: Node(Op.MATMUL, (a, a), 1, (40, 40), (1, 40, 1)), "type Product"),
        (lambda a: Node(Op.MATMUL, (a, a), 2, (40, 40), Product(1, 40, 1)), "do not fit"),
        (lambda a: Node(Op.NEG, (a + 1,), 40, (40,)), "past the end"),
        (lambda a: Node(Op.RESULT, (a,), payload=0), "read by its results"),
        (lambda a: Node(Op.CHECK, (a,), payload=1), "this stage"),
    ],
)
def test_the_verifier_finds_a_malformed_node(make, words):
    graph = Graph()
    index = graph.add(make(int(graph.leaf(Op.INPUT, (40,), "u")[0]))) >> SHIFT
    with pytest.raises(Malformed, match=words):
        verify(graph, [index], set(Op) - {Op.CHECK})
