import numpy as np

from jaxhar.inference.scores import Spans, find_overlaps, segment_hits


def test_segments_match_once_and_only_over_labelled_time():
    truth = Spans(*np.array([(0, 10, 0), (10, 20, 1), (30, 40, 0)]).T)
    predicted = Spans(*np.array([(0, 3, 0), (3, 4, 1), (4, 12, 0), (12, 22, 1), (22, 40, 0)]).T)
    overlaps = find_overlaps(truth, predicted)  # The best IoUs are 6/12, 8/10 and 1.
    hits = [segment_hits(truth, predicted, overlaps, least) for least in (0.1, 0.5, 0.6, 0.9)]
    assert hits == [3, 3, 2, 1]
