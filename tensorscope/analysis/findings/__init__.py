"""Name each source of wasted memory, with its cause and its fix."""

from tensorscope.analysis.findings.catalogue import CATALOGUE
from tensorscope.analysis.findings.inquiry import Inquiry, Suspect
from tensorscope.analysis.ledger import Ledger

__all__ = ["Suspect", "find_suspects"]


def find_suspects(ledger: Ledger) -> list[Suspect]:
    """Largest first. A buffer is blamed on the first rule of the catalogue that explains it."""
    inquiry = Inquiry(ledger)
    suspects = []
    for rule in CATALOGUE:
        for suspect in list(rule(inquiry)):
            suspects.append(suspect)
            inquiry.blame(suspect.buffers)
    return sorted(suspects, key=lambda suspect: -suspect.finding.nbytes)
