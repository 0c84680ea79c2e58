"""The clouds that a history can run in: a simulated one, and two with a real provider."""

from bench.histories.clouds.aws import Aws
from bench.histories.clouds.base import Cloud
from bench.histories.clouds.kubernetes import Kubernetes
from bench.histories.clouds.simulated import Simulated

CLOUDS: dict[str, type[Cloud]] = {"simulated": Simulated, "aws": Aws, "kubernetes": Kubernetes}
