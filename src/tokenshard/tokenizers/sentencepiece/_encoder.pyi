from tokenshard.tokenizers.core._worker import Worker
from tokenshard.tokenizers.sentencepiece.vocabulary import BpeModel

class Model:
    def __init__(self, vocabulary: BpeModel) -> None: ...

class Encoder(Worker):
    def __init__(self, model: Model, simd: bool = True) -> None: ...
