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
        journal = "--journal" if self.journal else "--no-journal"
        options = [journal, "--report", str(work.report_file)]
        return [str(tools.tfbelay()), *options, "--", work.engine, *APPLY]

    def settings(self, work: Workload) -> dict[str, str]:
        """Waits are short, and no lock is kept on purpose, so a lock that is left is a miss."""
        settings = {"TFBELAY_TIMEOUT_GRACE": "5s", "TFBELAY_BLOCK_ON_LOSS": "false"}
        if self.store:
            settings |= {"TFBELAY_STORE": work.store_url, "TFBELAY_LEASE": "6s"}
        return settings


def recover_command(work: Workload) -> list[str]:
    return [str(tools.tfbelay()), "recover", "--report", str(work.report_file)]


CONTENDERS = {
    "tfbelay": Contender(journal=False),
    "journal": Contender(journal=True),
    "store": Contender(journal=True, store=True),
}
