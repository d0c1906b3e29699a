from tokenshard.tokenizers.bytelevel._scan import Scanner
from tokenshard.tokenizers.bytelevel.automaton import Automaton

class TableScanner(Scanner):
    def __init__(self, automaton: Automaton) -> None: ...
