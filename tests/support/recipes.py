"""Random corpora and blends, and a model in plain Python of what their shards must hold."""

import json
from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

from support.blends import WORDS, by_default, lowest
from support.documents import write
from support.shuffle import batches, grouped, permuted, remote_batches

QUESTIONS = {name: " ".join(f"{name}{n}" for n in range(9)) for name in ("quiz", "exam")}


def random_rows(rng, docs, known):
    """Some rows copy a text in `known`, to which all are added, and some quote a question."""
    rows = []
    for _ in range(docs):
        text, chance = (
            " ".join([f"d{len(known)}", *rng.choices(WORDS, k=rng.randrange(9))]),
            rng.random(),
        )
        if chance < 0.15 and known:
            text = rng.choice(known)
        elif chance > 0.9:
            text += " " + rng.choice(list(QUESTIONS.values()))
        rows.append({"text": text, "score": len(known) % 4, "id": len(known)})
        known.append(text)
    return rows


@dataclass(eq=False)
class Place:
    """A folder or a repository."""

    name: str
    remote: bool
    train: dict
    splits: dict
    """The rows of the files that are named as validation or test."""

    @classmethod
    def random(cls, rng, name, known, remote=False):
        files, most = (rng.randint(9, 20), 12) if remote else (rng.randint(2, 5), 80)
        train = {
            f"train-{n:02d}.jsonl": random_rows(rng, rng.randint(most // 3, most), known)
            for n in range(files)
        }
        named = [split for split in ("validation", "test") if rng.random() < 0.3]
        return cls(name, remote, train, {split: random_rows(rng, 8, known) for split in named})

    @property
    def path(self):
        return f"hf://org/{self.name}" if self.remote else self.name

    def save(self, folder, hub):
        files = self.train | {f"{split}.jsonl": rows for split, rows in self.splits.items()}
        files = {n: "".join(json.dumps(row) + "\n" for row in rows) for n, rows in files.items()}
        if self.remote:
            hub.commit(f"org/{self.name}", files)
        for name, content in {} if self.remote else files.items():
            write(folder / self.name / name, content.encode())


@dataclass(frozen=True)
class View:
    place: Place
    least_score: int = 0
    dedup: str = "none"

    @property
    def name(self):
        return f"{self.place.name}-{self.least_score}-{self.dedup}"

    @property
    def keys(self):
        where = f"score >= {self.least_score}" if self.least_score else None
        return {"where": where, "dedup": self.dedup}

    def entry(self, weight=1):
        return {"name": self.name, "path": self.place.path, "weight": weight} | self.keys

    def chosen(self, *files):
        return [row["text"] for rows in files for row in rows if row["score"] >= self.least_score]

    def validation(self, val_docs=None):
        place = self.place
        if val_docs is None and "validation" in place.splits:
            return self.chosen(place.splits["validation"])
        names = remote_batches(place.train)[0] if place.remote else place.train
        found = self.chosen(*map(place.train.get, names))
        return by_default(found) if val_docs is None else lowest(found, val_docs)


@dataclass
class Phase:
    weights: dict
    tokens: float
    questions: tuple = ()
    valid: list = field(default_factory=list)
    """The views that its blend file lists as `valid`."""


class Reader:
    """Gives a view's training texts, epoch after epoch."""

    def __init__(self, view, model):
        self.view, self.model, self.rows = view, model, view.place.train
        self.questions, self.opened, self.epoch = (), set(), 0
        self.left, self.salt, self.queue = [], None, deque()
        self.batches = batches(self.rows, *model.order, remote=view.place.remote)
        self.originals = {}
        for name in (name for batch in self.batches for name in batch):
            for number, row in enumerate(self.rows[name]):
                if row["score"] >= view.least_score:
                    self.originals.setdefault(row["text"], (name, number))
        self.groups = self._groups()

    def _groups(self):
        files = {name: [row["text"] for row in rows] for name, rows in self.rows.items()}
        for self.epoch in count():
            yield from grouped(files, *self.model.order, self.epoch, self.view.place.remote)

    def _keeps(self, name, number):
        row = self.rows[name][number]
        return (
            row["score"] >= self.view.least_score
            and row["text"] not in self.model.held
            and not any(QUESTIONS[each] in row["text"] for each in self.questions)
            and (self.view.dedup == "none" or self.originals[row["text"]] == (name, number))
        )

    def _arrange(self):
        self.queue = deque(permuted([each for each in self.left if self._keeps(*each)], self.salt))

    def begin(self, questions):
        if questions != self.questions:
            self.questions = questions
            self._arrange()

    def take(self):
        while not self.queue:
            self.left, self.salt = next(self.groups)
            names = {name for name, _ in self.left}
            for batch in filter(names.intersection, self.batches):
                self.opened.update(self.view.chosen(*map(self.rows.get, batch)))
            self._arrange()
        at = self.left.index(taken := self.queue.popleft())
        del self.left[0 if self.salt is None else at : at + 1]
        return self.rows[taken[0]][taken[1]]["text"]


class AlreadyTrainedOnError(Exception):
    """A `valid` list has text that an earlier phase may have taken."""


class Model:
    def __init__(self, shuffle, seed=0, val_docs=None):
        self.order, self._val_docs = (shuffle, seed), val_docs
        self.held, self._validation, self._readers = set(), {}, {}

    @property
    def validation(self):
        return [text for texts in self._validation.values() for text in texts]

    def _hold_out(self, phase):
        used = set().union(*(reader.opened for reader in self._readers.values())) - self.held
        for view in phase.valid:
            if used.intersection(found := view.chosen(*view.place.train.values())):
                raise AlreadyTrainedOnError
            self._validation.setdefault(view, found)
        for view in phase.weights:
            if not phase.valid and view not in self._validation:
                found = view.validation(self._val_docs)
                self._validation[view] = [text for text in found if text not in used]
            self.held |= set(View(view.place).chosen(*view.place.splits.values())) - used
        self.held.update(self.validation)

    def run(self, phase, once=False):
        """Return the texts of the next phase, which ends with the first epoch if `once`."""
        self._hold_out(phase)
        for view in phase.weights:
            self._readers.setdefault(view, Reader(view, self)).begin(phase.questions)
        taken, texts = dict.fromkeys(phase.weights, 0), []
        while (total := sum(taken.values())) < phase.tokens:
            unit = Fraction(total, sum(phase.weights.values()))
            view = max(taken, key=lambda view: phase.weights[view] * unit - taken[view])
            text = self._readers[view].take()
            if once and self._readers[view].epoch:
                break
            texts.append(text[: min(len(text), phase.tokens - total - 1)])
            taken[view] += len(text) + 1
        return texts
