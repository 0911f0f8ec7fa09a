from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    """/metrics, read once. Calling it gives the value of the one series that matches."""

    def __init__(self, bridge, **options):
        response = bridge.http.get("/metrics", **options)
        assert response.status_code == 200
        families = text_string_to_metric_families(response.text)
        self.samples = [sample for family in families for sample in family.samples]

    def matching(self, name, **labels):
        return [s for s in self.samples if s.name == f"bridge_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        (sample,) = self.matching(name, **labels)
        return sample.value
