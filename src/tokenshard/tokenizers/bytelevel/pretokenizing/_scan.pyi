import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Grammar

class Scanner:
    def __init__(self, grammar: Grammar, simd: bool = True) -> None: ...
    def split(self, batch: Batch) -> NDArray[np.int64]: ...
