"""The ways of running tfbelay that the crashes and the full disk are tried on."""

from dataclasses import dataclass

from bench import tools
from bench.project import APPLY
from bench.workload import Workload


@dataclass(frozen=True)
class Contender:
    journal: bool
    store: bool = False

    def command(self, work: Workload) -> list[str]:
        options = ["--report", str(work.report_file), *([] if self.journal else ["--no-journal"])]
        return [str(tools.tfbelay()), *options, "--", work.engine, *APPLY]

    def settings(self, work: Workload) -> dict[str, str]:
        """Waits are short. All else is as by default."""
        settings = {"TFBELAY_TIMEOUT_GRACE": "5s"}
        if self.store:
            settings |= {"TFBELAY_STORE": work.store_url, "TFBELAY_LEASE": "6s"}
        return settings


def recover_command(work: Workload) -> list[str]:
    return [str(tools.tfbelay()), "recover", "--report", str(work.report_file)]


CONTENDERS = {
    "tfbelay": Contender(journal=True),
    "no-journal": Contender(journal=False),
    "store": Contender(journal=True, store=True),
}
