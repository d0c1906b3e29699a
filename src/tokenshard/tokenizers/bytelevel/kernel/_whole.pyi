from collections.abc import Mapping

class Whole:
    def __init__(self, ids: Mapping[bytes, int]) -> None: ...
