"""A case whose verdicts were recorded from the real kube-scheduler."""

from pathlib import Path

from case import read_list, read_verdicts
from check import differences

CASES = Path(__file__).parents[1] / "cases"


class Recorded:
    def __init__(self, name):
        self.objects = read_list(CASES / name / "cluster.json")
        self.judged = list(zip(read_list(CASES / name / "pods.json"), read_verdicts(CASES / name), strict=True))

    def object(self, name):
        return next(obj for obj in self.objects if obj["metadata"]["name"] == name)

    def query(self, name):
        """A pod and its verdict."""
        return next(pair for pair in self.judged if pair[0]["metadata"]["name"] == name)

    def disagreement(self, replica):
        """The first way in which the replica's answers differ from the scheduler's, or None."""
        for pod, verdict in self.judged:
            for difference in differences(replica, pod, verdict, True):
                return f"{verdict['pod']}: {difference}"
        return None
