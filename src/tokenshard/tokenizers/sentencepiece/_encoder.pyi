from tokenshard.tokenizers.core._worker import Worker
from tokenshard.tokenizers.sentencepiece.vocabulary import Vocabulary

class Model:
    def __init__(self, vocabulary: Vocabulary) -> None: ...

class Encoder(Worker):
    def __init__(self, model: Model, simd: bool = True) -> None: ...
