from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Cuts:
    def __init__(self, tokens: Sequence[bytes], rows: NDArray[np.uint32]) -> None: ...
