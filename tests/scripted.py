"""Scripted models through the real probes, driver and scores."""

from case.config import ScoringConfig
from case.evaluation.driver import Driver
from case.evaluation.probing import probe


class Responder:
    """A subclass has `write`, and `choice` for one request."""

    def key(self, request):
        return request.key

    def read(self, groups):
        return [self.choice(read) for group in groups for read in group]


def rows(model, askers, **scoring):
    """(the rows of answers.jsonl, the config that made them)"""
    config = ScoringConfig(**scoring)
    return [one.row for ask in askers for one in Driver(model, model).run([probe(ask, config)])], config


def requests(job, result):
    """All that a job asks for, if every request gets `result`."""
    asked, results = [], None
    try:
        while True:
            asked += (new := job.send(results))
            results = [result] * len(new)
    except StopIteration:
        return asked
