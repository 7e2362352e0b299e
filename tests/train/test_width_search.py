from hwnn.train.quantise import Widths
from hwnn.train.width_search import bisect_first, lower_field, narrow, widen


def test_widening_stops_at_the_first_accepted_or_the_last():
    assert widen([2, 4, 8, 16], lambda bits: bits > 4) == 8
    assert widen([2, 4, 8, 16], lambda bits: False) == 16


def test_bisection_gives_an_index():
    for enough in range(2, 12):
        assert bisect_first(range(2, 10), lambda bits, enough=enough: bits >= enough) == min(enough - 2, 8)


def test_each_move_starts_from_the_best_and_ends_at_its_first_rejection():
    tried = []

    def accept(widths):
        tried.append(widths)
        return widths.inputs != 4 and widths.weights >= 2

    moves = [lower_field("inputs", [2, 4, 6, 8]), lower_field("weights", range(2, 16))]
    assert narrow(Widths(8, 4, 4), accept, moves) == (6, 2, 4)
    assert tried == [(6, 4, 4), (4, 4, 4), (6, 3, 4), (6, 2, 4)]
    assert narrow(Widths(8, 4, 4), lambda widths: False, moves) == (8, 4, 4)
