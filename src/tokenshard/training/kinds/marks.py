"""Warning when SuperBPE's own pattern cuts words, as it does at consecutive combining marks."""

import threading

import numpy as np

from tokenshard import console
from tokenshard.documents import Batch
from tokenshard.tokenizers.bytelevel.pretokenizing import unicode

_BYTES_A_CUT = 10_000
"""More cuts than one in this many bytes draw the warning. Hindi alone has one in about 100."""
_FEWEST_CUTS = 20


class MarkWatch:
    """Warns once, as soon as it has seen enough cuts for a sample of `size`. Threads share it."""

    def __init__(self, size: int) -> None:
        self._is_mark = unicode.members("M")
        self._left = max(size // _BYTES_A_CUT, _FEWEST_CUTS)
        self._lock = threading.Lock()

    def see(self, pretokens: Batch) -> None:
        if self._left <= 0:
            return
        text, starts = pretokens.text, pretokens.offsets[:-1]
        starts = starts[(text[starts] >= 0xCC) & (text[starts] < 0xF0)]  # Marks of 2 or 3 bytes.
        lead, second, third = (text[starts + n].astype(np.int32) for n in range(3))
        code = (lead & 0x1F) << 6 | second & 0x3F
        code = np.where(lead < 0xE0, code, code << 6 | third & 0x3F)
        cuts = int(np.count_nonzero(self._is_mark[code]))
        with self._lock:
            if 0 < self._left <= cuts:
                console.warn(
                    "SuperBPE's own pattern takes combining marks for punctuation, and cuts many "
                    "words of this text. Scripts such as Devanagari, Khmer, Myanmar and Tibetan "
                    "then take more tokens than with plain BPE. Set `superword_pattern: marks`."
                )
            self._left -= cuts
