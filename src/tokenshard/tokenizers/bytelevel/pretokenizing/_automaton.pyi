from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.bytelevel.pretokenizing.automaton import Automaton

class TableScanner(Scanner):
    def __init__(self, automaton: Automaton) -> None: ...
