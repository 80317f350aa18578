"""What /metrics reports. A label holds only a loaded tenant's name, and never a path."""

import collections
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

from pyinterp._tenants.model import Model

_SECONDS = [scale * 10**power for power in range(-3, 2) for scale in (1, 2.5, 5)]
_BATCH_SIZES = [2**power for power in range(7)]


class TokenMetrics(NamedTuple):
    prompt: Counter
    cached: Counter
    generated: Counter
    first_token: Histogram


class Metrics:
    def __init__(self, models: Mapping[Path, Model]) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_BatchSizes(models))
        ProcessCollector(registry=self.registry)

        def metric[M: (Counter, Gauge)](kind: type[M], name: str, text: str, *labels: str) -> M:
            return kind(f"pyinterp_{name}", text, ["tenant", *labels], registry=self.registry)

        self.requests = metric(Counter, "requests", "Inference requests answered.")
        self.errors = metric(Counter, "errors", "Inference requests that failed.", "status")
        self.queue_depth = metric(Gauge, "queue_depth", "Requests waiting for an interpreter.")
        self.override_calls = metric(Counter, "override_calls", "Calls of kernels.", "op", "key")
        self.set_aside = metric(Counter, "stuck_interpreters", "Interpreters that would not stop.")
        self.admitted = metric(Gauge, "admitted_requests", "Requests admitted, until answered.")
        self.prompt_tokens = metric(Counter, "prompt_tokens", "Tokens of prompts and of inputs.")
        self.cached_tokens = metric(Counter, "cached_tokens", "Tokens of prompts that were reused.")
        self.generated_tokens = metric(Counter, "generated_tokens", "Tokens generated.")

        self.loaded = Gauge("pyinterp_loaded_tenants", "Tenants in memory.", registry=self.registry)
        text = "Idle tenants of the folder that were unloaded."
        self.evictions = Counter("pyinterp_evictions", text, registry=self.registry)

        def seconds(name: str, text: str) -> Histogram:
            name = f"pyinterp_{name}_seconds"
            return Histogram(name, text, ["tenant"], registry=self.registry, buckets=_SECONDS)

        self.latency = seconds("request_duration", "Time from a request's arrival to its answer.")
        self.first_token = seconds("time_to_first_token", "Time from arrival to the first token.")

    def add_tenant(self, name: str) -> None:
        """Start its series at zero, so that a rate over the first requests is right."""
        for metric in (self.requests, self.queue_depth, self.set_aside, self.latency):
            metric.labels(name)
        self.admitted.labels(name)
        self.of_tokens(name)

    def of_tokens(self, name: str) -> TokenMetrics:
        counters = self.prompt_tokens, self.cached_tokens, self.generated_tokens
        prompt, cached, generated = (counter.labels(name) for counter in counters)
        return TokenMetrics(prompt, cached, generated, self.first_token.labels(name))

    def remove_tenant(self, name: str) -> None:
        for metric in vars(self).values():
            if isinstance(metric, MetricWrapperBase) and "tenant" in metric._labelnames:
                metric.remove_by_labels({"tenant": name})

    def count_request(self, tenant: str, status: int, seconds: float) -> None:
        self.requests.labels(tenant).inc()
        self.latency.labels(tenant).observe(seconds)
        if status != 200:
            self.errors.labels(tenant, status).inc()


class TenantObserver:
    """What a Tenant's replicas report to, so that reading the metrics enters no interpreter."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self._metrics = metrics
        self._name = name

    def counted(self, calls: Mapping[tuple[Any, ...], int]) -> None:
        for (op, key, *_), count in calls.items():
            self._metrics.override_calls.labels(self._name, op, key).inc(count)

    def set_aside(self) -> None:
        self._metrics.set_aside.labels(self._name).inc()


class _BatchSizes(Collector):
    """A batch belongs to a model and not to a tenant, and its scheduler does the counting."""

    def __init__(self, models: Mapping[Path, Model]) -> None:
        self._models = models

    def collect(self) -> Iterator[HistogramMetricFamily]:
        text = "Requests in each batch."
        family = HistogramMetricFamily("pyinterp_requests_per_pass", text, labels=["model"])
        by_name = collections.defaultdict[str, collections.Counter[int]](collections.Counter)
        for path, model in self._models.items():
            if model.program is not None:
                by_name[path.name].update(model._scheduler.batch_sizes.copy())
        for name, batches in by_name.items():
            buckets = [
                (str(float(most)), sum(count for size, count in batches.items() if size <= most))
                for most in _BATCH_SIZES
            ]
            buckets.append(("+Inf", sum(batches.values())))
            requests = sum(size * count for size, count in batches.items())
            family.add_metric([name], buckets, requests)
        yield family
