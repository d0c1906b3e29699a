from tokenshard.tokenizers.sentencepiece.vocabulary import Normalization

class Normalizer:
    def __init__(self, options: Normalization) -> None: ...
