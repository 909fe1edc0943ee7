"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, api):
        answer = api.get("/metrics")
        assert answer.status == 200, answer.content
        self.text = answer.content.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def values(self, name, **labels):
        return [
            sample.value
            for sample in self.samples
            if sample.name == f"pve_placement_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        return sum(self.values(name, **labels))
